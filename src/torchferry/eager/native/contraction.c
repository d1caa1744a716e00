/* The one product behind matmul and convolution. Its batch, rows, columns and depth each stand for
 * any number of strided dimensions. Nothing is kept between calls: the left operand is read where
 * it lies if it can be, and the right one is packed a cache block at a time. */
#include "lanes.h"
#include "precision.h"

#include "accelerate_products.h"
#include "block_products.h"
#include "strided_axes.h"

#define BLOCK_ROWS 96
#define BLOCK_COLUMNS 256
#define BLOCK_DEPTH ((int64_t)(2048 / sizeof(real)))
/* So few rows or columns use each element of the other operand too seldom to pay for packing it. */
#define FEW 4
/* With few, the other operand streams through once, and best in long stretches. */
#define LONG_STRETCH 4096
#define DOT_ROWS 6

typedef struct job {
    const tf_launch *launch;
    contraction problem;
    int64_t row_parts, column_parts;
    int64_t block_rows, block_columns, block_depth;
    int scales_rows;
} job;

typedef struct scratch {
    real *panels, *last_columns, *rows, *sums, *bias;
    const real **pointers;
    ptrdiff_t *right_depth, *left_depth, *right_columns, *out_columns, *row_offsets, *bias_offsets;
} scratch;

/* The operands of one batch, and the part of them that is being multiplied. */
typedef struct block {
    const real *left, *right, *bias;
    real *out;
    int64_t first_column, columns, first_product, depth;
    int64_t packed_columns; /* the rest, at most FEW, are dot products */
    places right_depth, left_depth, right_columns, out_columns;
} block;

static scratch scratch_in(carver *memory, const job *job) {
    const int64_t rows = job->block_rows, columns = job->block_columns, depth = job->block_depth;
    return (scratch){
        .panels = carve(memory, job->scales_rows ? 0 : whole_panels(columns) * depth, sizeof(real)),
        .last_columns = carve(memory, FEW * depth, sizeof(real)),
        .rows = carve(memory, rows * scratch_stride(depth), sizeof(real)),
        .sums = carve(memory, rows * scratch_stride(columns), sizeof(real)),
        .bias = carve(memory, whole_panels(columns), sizeof(real)),
        .pointers = carve(memory, rows, sizeof(real *)),
        .right_depth = carve(memory, depth, sizeof(ptrdiff_t)),
        .left_depth = carve(memory, depth, sizeof(ptrdiff_t)),
        .right_columns = carve(memory, columns, sizeof(ptrdiff_t)),
        .out_columns = carve(memory, columns, sizeof(ptrdiff_t)),
        .row_offsets = carve(memory, rows, sizeof(ptrdiff_t)),
        .bias_offsets = carve(memory, most(rows, columns), sizeof(ptrdiff_t)),
    };
}

/* Each row with each of a few dense columns. */
static void take_dots(const real *const *pointers, int64_t row_count, const real *columns,
                      int64_t column_count, int64_t depth, real *out, int64_t stride) {
    for (int64_t top = 0; top < row_count; top += DOT_ROWS) {
        const real *rows[DOT_ROWS];
        for (int row = 0; row < DOT_ROWS; row++)
            rows[row] = pointers[least(top + row, row_count - 1)];
        for (int64_t column = 0; column < column_count; column++) {
            const real *other = columns + column * depth;
            reals sums[DOT_ROWS] = {0};
            real totals[DOT_ROWS];
            int64_t at = 0;
            for (; at + REAL_LANES <= depth; at += REAL_LANES)
                for (int row = 0; row < DOT_ROWS; row++)
                    sums[row] += *(const reals *)(rows[row] + at) * *(const reals *)(other + at);
            for (int row = 0; row < DOT_ROWS; row++) totals[row] = sum_of_reals(sums[row]);
            ONE_STEP_AT_A_TIME
            for (; at < depth; at++)
                for (int row = 0; row < DOT_ROWS; row++) totals[row] += rows[row][at] * other[at];
            for (int row = 0; row < DOT_ROWS; row++)
                if (top + row < row_count) out[(top + row) * stride + column] = totals[row];
        }
    }
}

TF_INLINE void add_scaled(real *restrict sums, const real *restrict from, const ptrdiff_t *lines,
                          const real *restrict factors, int line_count, int64_t count) {
    for (int64_t at = 0; at < count; at++) {
        real sum = factors[0] * from[lines[0] + at];
        for (int line = 1; line < line_count; line++) sum += factors[line] * from[lines[line] + at];
        sums[at] += sum;
    }
}

/* For few rows: each is a sum of multiples of the right operand's rows, which are dense. */
static void scale_rows(const block *block, const real *const *pointers, int64_t row_count,
                       real *out, int64_t stride) {
    memset(out, 0, (size_t)(row_count * stride) * sizeof(real));
    for (int64_t at = 0, count; at < block->depth; at += count) {
        count = at + 4 <= block->depth ? 4 : 1;
        const ptrdiff_t *lines = block->right_depth.offsets + at;
        FOR_EACH_RUN(&block->right_columns, start, end) {
            const real *from = block->right + block->right_columns.offsets[start];
            for (int64_t row = 0; row < row_count; row++) {
                real *sums = out + row * stride + start;
                if (count == 4)
                    add_scaled(sums, from, lines, pointers[row] + at, 4, end - start);
                else
                    add_scaled(sums, from, lines, pointers[row] + at, 1, end - start);
            }
        }
    }
}

static void pack_right(const job *job, const scratch *own, block *block) {
    const contraction *problem = &job->problem;
    const int64_t first = block->first_product, depth = block->depth;
    block->left_depth = locate(&problem->depth, problem->left, first, depth, own->left_depth);
    block->right_depth = locate(&problem->depth, problem->right, first, depth, own->right_depth);
    if (job->scales_rows) return;
    if (block->packed_columns)
        gather_panels(own->panels, block->right, &block->right_depth, &block->right_columns);
    if (block->packed_columns == block->columns) return;
    ptrdiff_t offsets[FEW];
    const places last =
        locate(&problem->columns, problem->right, block->first_column + block->packed_columns,
               block->columns - block->packed_columns, offsets);
    gather_rows(own->last_columns, depth, block->right, &last, &block->right_depth);
}

static void add_bias(const job *job, const scratch *own, const block *block, int64_t top,
                     int64_t rows, int64_t stride) {
    const int is_by_column = varies_along(&job->problem.columns, BIAS);
    if (!is_by_column) locate(&job->problem.rows, BIAS, top, rows, own->bias_offsets);
    for (int64_t row = 0; row < rows; row++) {
        real *restrict sums = own->sums + row * stride;
        if (is_by_column) {
            const int64_t done = job->scales_rows ? 0 : block->packed_columns;
            for (int64_t at = done; at < block->columns; at++) sums[at] += own->bias[at];
        } else {
            const real bias = block->bias[own->bias_offsets[row]];
            for (int64_t at = 0; at < block->columns; at++) sums[at] += bias;
        }
    }
}

/* Whether tiles can go straight to the output, as whole panels of evenly spaced rows. */
static int fills_tiles(const block *block, const places *rows) {
    const places *columns = &block->out_columns;
    return columns->count % PANEL == 0 && columns->step == 1 &&
           columns->first_run >= columns->count && rows->first_run >= rows->count;
}

static void multiply_rows(const job *job, const scratch *own, const block *block, int64_t top,
                          int64_t count) {
    const contraction *problem = &job->problem;
    const int64_t stride = scratch_stride(block->columns), packed = block->packed_columns;
    const int adds_bias = block->bias && !block->first_product;
    places rows = locate(&problem->rows, problem->left, top, count, own->row_offsets);
    point_at_rows(own->pointers, own->rows, block->left, &rows, &block->left_depth);
    rows = locate(&problem->rows, OUT, top, count, own->row_offsets);
    product tiles = {
        .rows = own->pointers,
        .panels = own->panels,
        .initial = adds_bias && varies_along(&problem->columns, BIAS) ? own->bias : NULL,
        .out = own->sums,
        .row_count = count,
        .columns = packed,
        .depth = block->depth,
        .panel_stride = block->depth * PANEL,
        .out_stride = stride,
    };
    if (job->scales_rows) {
        scale_rows(block, own->pointers, count, own->sums, stride);
    } else if (!problem->overlaps && (!adds_bias || tiles.initial) && fills_tiles(block, &rows)) {
        tiles.out = block->out + rows.offsets[0] + block->out_columns.offsets[0];
        tiles.out_stride = rows.step;
        tiles.is_out_far = 1;
        if (block->first_product) tiles.initial = tiles.out, tiles.initial_stride = rows.step;
        return multiply_block(job->launch, &tiles);
    } else {
        multiply_block(job->launch, &tiles);
        if (packed < block->columns)
            take_dots(own->pointers, count, own->last_columns, block->columns - packed,
                      block->depth, own->sums + packed, stride);
    }
    if (adds_bias) add_bias(job, own, block, top, count, stride);
    scatter(block->out, &rows, &block->out_columns, own->sums, stride,
            problem->overlaps || block->first_product);
}

static void locate_columns(const job *job, const scratch *own, block *block) {
    const axis *columns = &job->problem.columns;
    const int64_t first = block->first_column, count = block->columns;
    block->packed_columns = count - (count % PANEL <= FEW && !job->scales_rows ? count % PANEL : 0);
    block->right_columns =
        locate(columns, job->problem.right, first, block->packed_columns, own->right_columns);
    block->out_columns = locate(columns, OUT, first, count, own->out_columns);
    if (!block->bias || !varies_along(columns, BIAS)) return;
    locate(columns, BIAS, first, count, own->bias_offsets);
    for (int64_t at = 0; at < whole_panels(count); at++)
        own->bias[at] = at < count ? block->bias[own->bias_offsets[at]] : 0;
}

/* The size of the first of the nearly equal blocks that cover `left`. */
static int64_t next_block(int64_t left, int64_t limit, int64_t unit) {
    if (left <= limit) return left;
    return least(limit, parts(parts(left, parts(left, limit)), unit) * unit);
}

static int64_t part_start(const axis *axis, int64_t count, int64_t index) {
    return least(axis->length, cut(parts(axis->length, axis->unit), count, index) * axis->unit);
}

static void multiply_part(const job *job, const scratch *own, block *block, int64_t row_part,
                          int64_t column_part) {
    const contraction *problem = &job->problem;
    const int64_t first_row = part_start(&problem->rows, job->row_parts, row_part);
    const int64_t end_row = part_start(&problem->rows, job->row_parts, row_part + 1);
    const int64_t end_column = part_start(&problem->columns, job->column_parts, column_part + 1);
    const int64_t depth = problem->depth.length;
    block->first_column = part_start(&problem->columns, job->column_parts, column_part);
    for (; block->first_column < end_column; block->first_column += block->columns) {
        block->columns = next_block(end_column - block->first_column, job->block_columns, PANEL);
        locate_columns(job, own, block);
        for (block->first_product = 0; block->first_product < depth;
             block->first_product += block->depth) {
            block->depth = next_block(depth - block->first_product, job->block_depth, PANEL);
            pack_right(job, own, block);
            for (int64_t top = first_row, count; top < end_row; top += count) {
                count = next_block(end_row - top, job->block_rows, TF_MOST_TILE_ROWS);
                multiply_rows(job, own, block, top, count);
            }
        }
    }
}

static void multiply_parts(const void *argument, int64_t first, int64_t end, int thread) {
    const job *job = argument;
    const contraction *problem = &job->problem;
    const scratch own = scratch_in(&(carver){(uintptr_t)thread_scratch(job->launch, thread)}, job);
    for (int64_t part = first; part < end; part++) {
        const int64_t batch = part / job->row_parts / job->column_parts;
        block block = {
            .left = operand_in_batch(problem, problem->left, batch),
            .right = operand_in_batch(problem, problem->right, batch),
            .bias = operand_in_batch(problem, BIAS, batch),
            .out = operand_in_batch(problem, OUT, batch),
        };
        multiply_part(job, &own, &block, part % job->row_parts,
                      part / job->row_parts % job->column_parts);
    }
}

static int can_scale_rows(const contraction *problem) {
    return problem->rows.length <= FEW && step_of(&problem->columns, problem->right) == 1 &&
           run_of(&problem->columns, problem->right) >= 2 * PANEL;
}

/* In cycles for each element, roughly. */
static double cost_of_gathering(const axis *lines, const axis *elements, int operand) {
    const double costs[] = {[ALONG] = 0.2, [ACROSS] = 0.4, [SINGLY] = 1.2};
    return costs[route_for(step_of(lines, operand), run_of(lines, operand),
                           step_of(elements, operand), run_of(elements, operand))];
}

/* In cycles for each batch, roughly. */
static double cost_of(const contraction *problem) {
    const axis *rows = &problem->rows, *columns = &problem->columns, *depth = &problem->depth;
    const double height = (double)rows->length, width = (double)columns->length;
    const double length = (double)depth->length;
    if (can_scale_rows(problem)) return height * width * (length / 8 + 1);
    const int64_t rest = columns->length % PANEL;
    const double lanes = width - (double)rest + (rest <= FEW ? 1.5 * (double)rest : PANEL);
    const int is_left_dense =
        step_of(depth, problem->left) == 1 && run_of(depth, problem->left) == depth->length;
    const double left = is_left_dense ? 0 : cost_of_gathering(rows, depth, problem->left);
    const double out = step_of(columns, OUT) == 1 ? 0.2 : 1.2;
    return (double)most(rows->length, FEW) * lanes * length / PANEL +
           height * length * left * (double)parts(columns->length, BLOCK_COLUMNS) +
           width * length * cost_of_gathering(depth, columns, problem->right) +
           height * width * out * (double)parts(depth->length, BLOCK_DEPTH);
}

static contraction transposed(contraction problem) {
    const axis rows = problem.rows;
    problem.rows = problem.columns;
    problem.columns = rows;
    problem.left = RIGHT;
    problem.right = LEFT;
    return problem;
}

/* Cuts the longer side, since each part reads all of the other side's operand. */
static void split(job *job, int64_t factor) {
    const axis *rows = &job->problem.rows, *columns = &job->problem.columns;
    const int64_t by_rows = least(job->row_parts * factor, parts(rows->length, rows->unit));
    const int64_t by_columns =
        least(job->column_parts * factor, parts(columns->length, columns->unit));
    const int64_t row_gain = by_rows * job->column_parts, column_gain = by_columns * job->row_parts;
    const int is_tall = rows->length / job->row_parts > columns->length / job->column_parts;
    if (row_gain > column_gain || (row_gain == column_gain && is_tall))
        job->row_parts = by_rows;
    else
        job->column_parts = by_columns;
}

static void share_out(job *job, double cost) {
    const int64_t batches = job->problem.batch.length, threads = job->launch->threads;
    job->row_parts = job->column_parts = 1;
    if (!job->problem.overlaps) job->problem.columns.unit = PANEL;
    if (threads == 1 || cost < 2 * TF_LEAST_TASK_COST) return;
    if (batches % threads && batches < TF_TASKS_PER_THREAD * threads) split(job, threads);
    /* Spare tasks let fast cores relieve slow ones, but are worth their packing only if large. */
    const int64_t longest = most(job->problem.rows.length / job->row_parts,
                                 job->problem.columns.length / job->column_parts);
    if (batches * job->row_parts * job->column_parts <= threads && longest >= BLOCK_COLUMNS)
        split(job, 2);
}

TF_ENTRY void contract(tf_launch *launch, const real *left, const real *right, real *out,
                       const real *bias, const int64_t *layout) {
    const contraction given = read_contraction(left, right, out, bias, layout);
    if (multiply_in_accelerate(&given)) return;
    const contraction other = transposed(given);
    const double given_cost = cost_of(&given), other_cost = cost_of(&other);
    const double cost = given_cost <= other_cost ? given_cost : other_cost;
    job job = {.launch = launch, .problem = given_cost <= other_cost ? given : other};
    const contraction *problem = &job.problem;
    job.scales_rows = can_scale_rows(problem);
    job.block_rows = least(problem->rows.length, BLOCK_ROWS);
    job.block_columns =
        least(problem->columns.length, job.scales_rows ? LONG_STRETCH / 2 : BLOCK_COLUMNS);
    job.block_depth =
        least(problem->depth.length, problem->columns.length <= FEW ? LONG_STRETCH : BLOCK_DEPTH);
    share_out(&job, cost);

    carver size = {0};
    scratch_in(&size, &job);
    if (!tf_reserve(launch, 0, (int64_t)size.next)) return;
    const int64_t count = job.row_parts * job.column_parts;
    tf_share(launch, multiply_parts, &job, problem->batch.length * count, (int64_t)cost / count);
}
