# Redis behind a Service, and a client on the same node, on shared memory. This file has not been
# run under Kubernetes. See docs/containers.md.
#
# Each node needs the library, from `make install`, built against a glibc that is no newer than the
# image's; and the folder, from this line in /etc/tmpfiles.d/shunt.conf:
#   d /run/shunt 1777 root root
# The baseline and restricted Pod Security levels forbid hostPath volumes.
apiVersion: v1
kind: Service
metadata: {name: redis}
spec:
  selector: {app: redis}
  ports: [{port: 6379}]
---
apiVersion: v1
kind: Pod
metadata:
  name: redis
  labels: {app: redis}
spec:
  containers:
    - name: redis
      image: redis:7-bookworm
      env:
        - {name: LD_PRELOAD, value: /opt/shunt/libshunt.so}
        - {name: SHUNT_LOG, value: stderr}
      volumeMounts:
        - {name: library, mountPath: /opt/shunt/libshunt.so, readOnly: true}
        - {name: meet, mountPath: /run/shunt}
  volumes:
    - {name: library, hostPath: {path: /usr/local/lib/libshunt.so, type: File}}
    - {name: meet, hostPath: {path: /run/shunt, type: Directory}}
---
apiVersion: v1
kind: Pod
metadata: {name: client}
spec:
  restartPolicy: OnFailure
  affinity:
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - labelSelector: {matchLabels: {app: redis}}
          topologyKey: kubernetes.io/hostname
  containers:
    - name: client
      image: redis:7-bookworm
      command: [redis-benchmark, -h, redis, -t, get, -n, "1000000", -q]
      env:
        - {name: LD_PRELOAD, value: /opt/shunt/libshunt.so}
        - {name: SHUNT_LOG, value: stderr}
      volumeMounts:
        - {name: library, mountPath: /opt/shunt/libshunt.so, readOnly: true}
        - {name: meet, mountPath: /run/shunt}
  volumes:
    - {name: library, hostPath: {path: /usr/local/lib/libshunt.so, type: File}}
    - {name: meet, hostPath: {path: /run/shunt, type: Directory}}
