/* The matmul driver, for any kind of tiles. */
#ifndef TF_MATMUL_H
#define TF_MATMUL_H

#include "blocks.h"

void tf_multiply(const tf_launch *launch, const tf_tiles *tiles, const tf_matmul *matmul);

#endif
