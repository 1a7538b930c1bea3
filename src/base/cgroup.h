/* The limits of a container. It shows all of its host's cores and memory, and stops or kills what uses more. */
#pragma once

/* The lowest among a process's cgroups and their ancestors; INFINITY where there is none. */
typedef struct {
    double cores, bytes;
} CgroupLimits;

/* This process's, as they were when first asked for. */
CgroupLimits cgroup_limits(void);
/* From files like /proc/self/cgroup and /proc/self/mountinfo. */
CgroupLimits cgroup_read_limits(const char *membership, const char *mounts);
