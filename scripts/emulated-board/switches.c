/* The environment variables that steer the stand-in, and its trace. */
#include "standin.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void match(const char *entry, const char *name, const char **value) {
    size_t length = strlen(name);
    if (!strncmp(entry, name, length) && entry[length]) *value = entry + length;
}

/* One pass instead of a getenv() per switch: this runs at every request, also in benchmarks. */
struct switches read_switches(void) {
    struct switches on = {0};
    for (char **entry = environ; entry && *entry; entry++) {
        const char *text = *entry;
        if (text[0] != 'N' || text[1] != 'P' || text[2] != 'U') continue;
        match(text, "NPU_TRACE=", &on.trace);
        match(text, "NPU_TRACE_FILE=", &on.trace_file);
        match(text, "NPU_JOB_US=", &on.job_us);
        match(text, "NPU_JOB_ERRNO=", &on.job_errno);
        match(text, "NPU_NO_PARTIAL_SYNC=", &on.no_partial_sync);
        match(text, "NPU_NO_IOMMU=", &on.no_iommu);
        match(text, "NPU_HEAPS=", &on.heaps);
        match(text, "NPU_FAIL_REQUEST=", &on.fail_request);
        match(text, "NPU_CMA_BASE=", &on.cma_base);
        match(text, "NPU_LIVE_CORES=", &on.live_cores);
        match(text, "NPU_LOW_MEMORY=", &on.low_memory);
        match(text, "NPU_RGA=", &on.rga);
        match(text, "NPU_RGA_SOC=", &on.rga_soc);
        match(text, "NPU_RGA_DRIVER=", &on.rga_driver);
        match(text, "NPU_RGA_ERRNO=", &on.rga_errno);
        match(text, "NPU_RGA_NO_DRAWING=", &on.rga_no_drawing);
    }
    return on;
}

/* Each line is a single write, so that threads and child processes can share a file. */
void write_event(const struct switches *on, int status, const char *format, ...) {
    char event[1400];
    va_list fields;
    va_start(fields, format);
    vsnprintf(event, sizeof event, format, fields);
    va_end(fields);
    if (on->trace) dprintf(STDERR_FILENO, "%s errno=%d\n", event, status);
    if (!on->trace_file) return;
    int fd = open(on->trace_file, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
    if (fd < 0) return perror("NPU_TRACE_FILE");
    dprintf(fd, "%s errno=%d\n", event, status);
    close(fd);
}
