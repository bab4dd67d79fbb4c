# Redis and a client in two containers, on shared memory. This file has not been run under Docker.
#
# The images are glibc ones. The library comes from the host, after `make install`; it must have
# been built against a glibc that is no newer than theirs. See docs/containers.md.

x-shunt: &shunt
  image: redis:7-bookworm
  environment:
    LD_PRELOAD: /opt/shunt/libshunt.so
    SHUNT_LOG: stderr
  volumes:
    - /usr/local/lib/libshunt.so:/opt/shunt/libshunt.so:ro
    - meet:/run/shunt

services:
  redis:
    <<: *shunt
  client:
    <<: *shunt
    depends_on: [redis]
    restart: on-failure
    command: redis-benchmark -h redis -t get -n 1000000 -q

volumes:
  meet:
    driver_opts:
      type: tmpfs
      device: tmpfs
      o: mode=1777,size=1m
