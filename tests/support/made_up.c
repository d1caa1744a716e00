/* A made-up procedure, with an argument of each kind. It reports what it was given. */
#include "tally_procedures.h"

int32_t tf_serve_tally_count(tf_request *request) {
    const int64_t any = -1, length = 3;
    int64_t times, is_negated, unit;
    double scale;
    int32_t status = tf_expect_counts(request, TALLY_COUNT_INPUTS, TALLY_COUNT_OUTPUTS);
    if (!status) status = TALLY_COUNT_EXPECT_WORD(request, &any);
    if (!status) status = TALLY_COUNT_READ_TIMES(request, &times);
    if (!status) status = TALLY_COUNT_EXPECT_VALUES(request, &length);
    if (!status) status = TALLY_COUNT_READ_SCALE(request, &scale);
    if (!status) status = TALLY_COUNT_READ_NEGATE(request, &is_negated);
    if (!status) status = TALLY_COUNT_READ_UNIT(request, &unit);
    if (!status) status = TALLY_COUNT_EXPECT_OTHER_ENDS(request, &any);
    if (status) return status;
    const int64_t *bytes = request->inputs[TALLY_COUNT_IN_WORD].shape;
    status = TALLY_COUNT_DECLARE_TOTAL(request, NULL);
    if (!status) status = TALLY_COUNT_DECLARE_UNIT(request, NULL);
    if (!status) status = TALLY_COUNT_DECLARE_ECHO(request, bytes);
    if (!status) status = TALLY_COUNT_DECLARE_SCALED(request, &length);
    if (status || !request->session) return status;

    const tf_output *outputs = request->outputs;
    const float *values = tf_elements(request, TALLY_COUNT_IN_VALUES);
    const uint8_t *word = tf_elements(request, TALLY_COUNT_IN_WORD);
    if (!values || !word) return TF_NO_RESOURCES;
    int64_t words = 1 + request->inputs[TALLY_COUNT_IN_OTHER_ENDS].shape[0];
    *(int64_t *)outputs[TALLY_COUNT_OUT_TOTAL].data =
        times * (unit == TF_UNIT_BYTES ? *bytes : words);
    *(int64_t *)outputs[TALLY_COUNT_OUT_UNIT].data = unit;
    memcpy(outputs[TALLY_COUNT_OUT_ECHO].data, word, (size_t)*bytes);
    float *scaled = outputs[TALLY_COUNT_OUT_SCALED].data;
    for (int at = 0; at < length; at++)
        scaled[at] = values[at] * (float)(is_negated ? -scale : scale);
    return TF_OK;
}
