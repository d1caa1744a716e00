#ifndef TF_CPU_H
#define TF_CPU_H

#include "program.h"

/* The fastest kernels that this processor can run, or the portable ones. */
const tf_variant *tf_choose_variant(int portable);

#endif
