/* What an atomic save needs and R lacks: flushing to the disk. Paths are in the native encoding. */
#ifndef TF_R_FILES_H
#define TF_R_FILES_H

#define R_NO_REMAP
#include <Rinternals.h>

/* `mode` is NA for the usual permissions. The result is NULL, or the system's reason to fail. */
SEXP write_new_file(SEXP path, SEXP bytes, SEXP mode);

/* Does nothing where a folder cannot be opened, as on Windows. */
SEXP flush_folder(SEXP path);

#endif
