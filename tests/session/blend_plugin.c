// A plugin library of the vendor's kind: y = 3a - b. It fails if a starts with a negative number.
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "runtime.h"
#include "custom_op.h"

static float weight = 3;

static int init(rknn_custom_op_context *node, rknn_custom_op_tensor *in, uint32_t ins, rknn_custom_op_tensor *out,
                uint32_t outs) {
    node->priv_data = &weight;
    return 0;
}

static int compute(rknn_custom_op_context *node, rknn_custom_op_tensor *in, uint32_t ins, rknn_custom_op_tensor *out,
                   uint32_t outs) {
    const float *a = in[0].mem.virt_addr, *b = in[1].mem.virt_addr;
    float *y = out[0].mem.virt_addr;
    if (a[0] < 0) return 7;
    for (uint32_t k = 0; k < out[0].attr.n_elems; k++) y[k] = *(float *)node->priv_data * a[k] - b[k];
    return 0;
}

rknn_custom_op *get_rknn_custom_op(void) {
    static rknn_custom_op op = {
        .version = 1, .target = RKNN_TARGET_TYPE_CPU, .op_type = "cstBlend", .init = init, .compute = compute};
    return &op;
}
