/* Whether the weights are the bytes that were built. plan/checksum.py computes the same sums. */
#ifndef TF_CHECKSUM_H
#define TF_CHECKSUM_H

#include "model.h"

enum tf_verdict { TF_INTACT, TF_DAMAGED, TF_UNREADABLE };

/* Reads all the weights, which are at `whole`, or else in the model's file. */
enum tf_verdict tf_check_sums(const tf_model *model, const unsigned char *whole);

#endif
