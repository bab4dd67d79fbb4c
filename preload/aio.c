/* POSIX AIO, which glibc's own threads serve with calls that no preload can see. */
#include "preload/export.h"
#include "stream/descriptors.h"
#include "stream/escape.h"

_Static_assert(sizeof(struct aiocb64) == sizeof(struct aiocb), "the 64 variants are the same");

EXPORT int aio_read(struct aiocb *request)
{
    stream_escape(request->aio_fildes);
    return REAL(aio_read)(request);
}

EXPORT int aio_read64(struct aiocb64 *request)
{
    return aio_read((struct aiocb *)request);
}

EXPORT int aio_write(struct aiocb *request)
{
    stream_escape(request->aio_fildes);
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
            stream_escape(requests[i]->aio_fildes);
    return REAL(lio_listio)(mode, requests, count, event);
}

EXPORT int lio_listio64(int mode, struct aiocb64 *const requests[], int count,
                        struct sigevent *event)
{
    return lio_listio(mode, (struct aiocb *const *)requests, count, event);
}
