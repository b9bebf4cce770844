/* The worker's standard output and error are files in memory, whose content goes to the client.
 * That takes in a kernel's printf, the driver's messages, and this program's own warn(). */
#ifndef CUPATCH_OUTPUT_H
#define CUPATCH_OUTPUT_H

#include <stdbool.h>

bool output_capture(void);
/* From here on, warn() writes to the server's stderr again. */
void output_release(void);

/* Needs the send lock. Unless `thoroughly`, it makes no system call to find that there is nothing,
 * and so overlooks new output that is all NULs. */
void output_send(bool thoroughly);

#endif
