/* The statistics of one value's draws. */
#ifndef TF_PYRO_SUMMARY_H
#define TF_PYRO_SUMMARY_H

#include "pyro_calls.h"

#define TF_FEWEST_DRAWS 4 /* of a chain, for the diagnostics */

/* Diagnostics take the two halves of each chain for chains of their own. */
typedef struct tf_summary {
    int64_t chains, draws, halves, length, count; /* count = halves * length */
    double *whole, *split, *derived;
    double *scores; /* the normal score of each rank, in steps of a half; 0 until it is needed */
    int64_t *order, *sorting;
    int64_t padded; /* the transforms' length */
    double *plan, *signal, *spectrum, *power, *work;
} tf_summary;

double tf_mean_of(const double *values, int64_t count);
double tf_variance_of(const double *values, int64_t count);
/* Given `chains` and `draws`, it finds memory for the rest. */
int32_t tf_summary_open(tf_request *request, tf_summary *summary);
/* Of the draws in `whole`, chain after chain. */
void tf_summarize(tf_summary *summary, double *row);

#endif
