/* The functions of `tf_backend`, for any GPU back end that defines those of gpu_device.h. */
#ifndef TF_GPU_BACKEND_H
#define TF_GPU_BACKEND_H

#include "backend.h"

int32_t tf_gpu_open(tf_session *session, const char *library, tf_error *error);
void tf_gpu_close(tf_session *session);
void tf_gpu_reset(tf_session *session);
int32_t tf_gpu_run(const tf_offer *offer, tf_error *error);

#endif
