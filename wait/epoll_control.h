/* epoll_ctl(), with the kernel's answers, for any descriptors. */
#pragma once

#include <sys/epoll.h>

int epoll_control(int set_fd, int operation, int fd, struct epoll_event *event);
