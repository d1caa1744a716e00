/* The driver's start, output and loading on Windows. */
#include "driver.h"

enum { STD_OUTPUT_HANDLE = -11, CP_UTF8 = 65001, LONGEST_PATH = 32768 };

#define IMPORT __declspec(dllimport)
IMPORT void ExitProcess(uint32_t status);
IMPORT void *GetStdHandle(int which);
IMPORT int WriteFile(void *file, const void *data, uint32_t bytes, uint32_t *written, void *async);
IMPORT void *LoadLibraryW(const uint16_t *path);
IMPORT void *GetProcAddress(void *library, const char *name);
IMPORT void *SetUnhandledExceptionFilter(int (*filter)(uint32_t **exception));
IMPORT int MultiByteToWideChar(uint32_t code_page, uint32_t flags, const char *text, int bytes,
                               uint16_t *wide, int room);

void write_reply(const void *data, size_t bytes) {
    enum { LARGEST_WRITE = 1 << 30 };
    while (bytes > 0) {
        uint32_t written, asked = bytes < LARGEST_WRITE ? bytes : LARGEST_WRITE;
        if (!WriteFile(GetStdHandle(STD_OUTPUT_HANDLE), data, asked, &written, NULL))
            ExitProcess(1);
        data = (const char *)data + written;
        bytes -= written;
    }
}

int hand_over_to_child(void) {
    ExitProcess(1);
    return 0;
}

const char *load_function(const char *path, const char *name, void **function) {
    static uint16_t wide[LONGEST_PATH];
    MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, LONGEST_PATH);
    void *library = LoadLibraryW(wide);
    if (!library) return "LoadLibrary refuses it";
    *function = GetProcAddress(library, name);
    return *function ? NULL : "it does not export the function";
}

/* Ends with the exception's code, where the system would wait in a dialog or a debugger. */
static int exit_on_crash(uint32_t **exception) {
    ExitProcess(**exception);
    return 0;
}

void start(void) {
    SetUnhandledExceptionFilter(exit_on_crash);
    ExitProcess(drive());
}
