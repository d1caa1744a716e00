/* Automatic guides: z = loc + L noise, in the unconstrained space.
 *
 * The parameters are as Pyro's: loc; then, unless it is a point, the scales before a softplus;
 * then, if it is multivariate, the rows of a unit lower triangle without its diagonal. L is that
 * triangle with each row multiplied by its scale. */
#ifndef TF_PYRO_GUIDES_H
#define TF_PYRO_GUIDES_H

#include "pyro_rng.h"
#include "pyro_procedures.h"

typedef struct tf_guide {
    int64_t kind, size;
    double *params;
    double *scales, *slopes; /* the softplus, and its derivative */
    double *noise, *mixed;   /* of the latest draw, before and after the triangle */
    double log_scales;       /* their sum */
} tf_guide;

int64_t tf_guide_param_count(const tf_guide *guide);
/* The rows of L that `tf_guide_write_scale` writes: 1 is its diagonal. */
int64_t tf_guide_scale_rows(const tf_guide *guide);
void tf_guide_set_scales(tf_guide *guide, double scale);
/* Has to follow each change of the parameters. */
void tf_guide_refresh(tf_guide *guide);
/* Returns the guide's log density at the draw. Without `rng`, it is the latest one's opposite. */
double tf_guide_draw(tf_guide *guide, tf_rng *rng, double *z);
/* Adds the gradient of log q - log p at the latest draw, given that of log p by z. */
void tf_guide_add_gradient(const tf_guide *guide, const double *z_gradient, double *gradient);
void tf_guide_write_scale(const tf_guide *guide, double *scale);

#endif
