#include "r_files.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef _WIN32
#include <io.h>
#define fsync _commit
#else
#define O_BINARY 0
#endif

#define LONGEST_WRITE (1 << 30)

static int write_all(int file, const Rbyte *bytes, R_xlen_t count) {
    while (count) {
        ssize_t written = write(file, bytes, count < LONGEST_WRITE ? count : LONGEST_WRITE);
        if (written < 0 && errno != EINTR) return -1;
        if (written > 0) bytes += written, count -= written;
    }
    return 0;
}

SEXP write_new_file(SEXP path, SEXP bytes, SEXP mode) {
    const char *name = Rf_translateChar(STRING_ELT(path, 0));
    int permissions = Rf_asInteger(mode);
    int file = open(name, O_WRONLY | O_CREAT | O_EXCL | O_BINARY, 0666);
    if (file < 0) return Rf_mkString(strerror(errno));
    if (permissions != NA_INTEGER) chmod(name, permissions & 0777);
    int cause = write_all(file, RAW(bytes), XLENGTH(bytes)) || fsync(file) ? errno : 0;
    if (close(file) && !cause) cause = errno;
    return cause ? Rf_mkString(strerror(cause)) : R_NilValue;
}

SEXP flush_folder(SEXP path) {
    int folder = open(Rf_translateChar(STRING_ELT(path, 0)), O_RDONLY);
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
    return R_NilValue;
}
