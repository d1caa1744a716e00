/* Stands in for Android's libc.so and libm.so. The functions that torchferry uses, and their
 * constants, are the same in glibc, so each one only jumps there from Android's symbol version. */

#ifdef __x86_64__
#define JUMP(function) "jmp " function "@PLT\n"
#else
#define JUMP(function) "b " function "\n"
#endif

#define FORWARD(name, glibc_version)                                                               \
    __asm__(".text\n"                                                                              \
            ".globl android_" name "\n"                                                            \
            ".type android_" name ", %function\n"                                                  \
            ".symver android_" name ", " name "@@LIBC\n"                                           \
            ".symver glibc_" name ", " name "@" glibc_version "\n"                                 \
            "android_" name ": " JUMP("glibc_" name));

#include "forwards.h"
