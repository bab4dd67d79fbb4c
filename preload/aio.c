/* POSIX AIO, which glibc's own threads serve with calls that no preload can see. */
#include "preload/export.h"
#include "socket/call/descriptors.h"
#include "socket/life/escape.h"

_Static_assert(sizeof(struct aiocb64) == sizeof(struct aiocb), "the 64 variants are the same");

EXPORT int aio_read(struct aiocb *request)
{
    escape_for_good(request->aio_fildes, DETAIL_AIO);
    return REAL(aio_read)(request);
}

EXPORT int aio_read64(struct aiocb64 *request)
{
    return aio_read((struct aiocb *)request);
}

EXPORT int aio_write(struct aiocb *request)
{
    escape_for_good(request->aio_fildes, DETAIL_AIO);
    return REAL(aio_write)(request);
}

EXPORT int aio_write64(struct aiocb64 *request)
{
    return aio_write((struct aiocb *)request);
}

EXPORT int lio_listio(int mode, struct aiocb *const requests[], int count, struct sigevent *event)
{
    for (int i = 0; i < count && (mode == LIO_WAIT || mode == LIO_NOWAIT); i++)
        if (requests[i] && requests[i]->aio_lio_opcode != LIO_NOP)
            escape_for_good(requests[i]->aio_fildes, DETAIL_AIO);
    return REAL(lio_listio)(mode, requests, count, event);
}

EXPORT int lio_listio64(int mode, struct aiocb64 *const requests[], int count,
                        struct sigevent *event)
{
    return lio_listio(mode, (struct aiocb *const *)requests, count, event);
}
