/* Boxes as (left, top, right, bottom). Their elements are doubles, which hold floats unless
 * `is_double`; each step is then rounded to float, so that thresholds fall as in eager. */
#ifndef TF_BOXES_H
#define TF_BOXES_H

#include <stdint.h>

/* Non-maximum suppression within each class. The positions of the survivors, best first and
 * `limit` at most, end up at the start of `order`, which has room for `count`. */
void tf_suppress_boxes(const double *boxes, const double *scores, const int64_t *classes,
                       int64_t *order, int64_t *found, int64_t count, int64_t limit,
                       double threshold, int is_double);

/* RoIAlign of one region: its image's number, then its corner and sides in the image's pixels.
 * The images are channels-last, as is the result; `is_double` gives their type. With `samples`
 * below 1, a bin has about one sample for each pixel. */
void tf_align_region(const void *images, const double *region, double *out, int64_t height,
                     int64_t width, int64_t channels, int64_t rows, int64_t columns,
                     int64_t samples, int is_double);

#endif
