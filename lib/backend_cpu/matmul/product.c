/* Products of matrices that one thread has to itself. */
#include "backend_cpu/matmul/product.h"

enum { DEPTH_STEP = 128 }; /* for which a panel stays in the first-level cache */

void wh_pack_panels(const wh_worker *worker, wh_panels to, wh_rows from, bool transposed)
{
    const wh_loops *loops = worker->threaded->loops;
    for (int64_t panel = 0; panel < wh_panel_count(to.columns); panel++) {
        float *at = to.at + panel * WH_PANEL * to.depth;
        int columns = wh_panel_columns(to.columns, panel);
        if (transposed)
            loops->pack_transposed(at, wh_rows_from(from, panel * WH_PANEL, 0), to.depth, columns,
                                   false);
        else
            loops->pack(at, wh_rows_from(from, 0, panel * WH_PANEL), to.depth, columns, false);
    }
}

static void multiply_block(const wh_worker *worker, const wh_register_epilogue *epilogue,
                           wh_matrix a, wh_panels panel)
{
    int64_t pitch = wh_padded(panel.columns);
    int64_t parts = wh_divide_up(panel.depth, DEPTH_STEP);
    for (int64_t part = 0; part < parts; part++) {
        wh_range depth = wh_share(panel.depth, part, parts);
        worker->threaded->loops->multiply(&(wh_gemm){
            .a = a.at + depth.first * a.depth_stride,
            .a_row = a.row_stride,
            .a_step = a.depth_stride,
            .b = panel.at + depth.first * pitch,
            .c = worker->scratch,
            .c_row = pitch,
            .rows = a.rows,
            .columns = panel.columns,
            .depth = (int)(depth.end - depth.first),
            .adds = part > 0,
            .epilogue = part + 1 == parts ? epilogue : NULL,
            .prefetches = worker->prefetches,
        });
    }
}

void wh_multiply_panels(const wh_worker *worker, wh_rows to, wh_matrix a, wh_panels b, bool adds)
{
    wh_register_epilogue epilogue = {0};
    for (int row = 0; row < a.rows; row += WH_PRODUCT_ROWS) {
        wh_matrix block = {a.at + row * a.row_stride, WH_MIN(WH_PRODUCT_ROWS, a.rows - row),
                           a.row_stride, a.depth_stride};
        for (int64_t panel = 0; panel < wh_panel_count(b.columns); panel++) {
            epilogue.to = wh_rows_from(to, row, panel * WH_PANEL);
            if (adds)
                epilogue.added = epilogue.to;
            multiply_block(worker, &epilogue, block,
                           (wh_panels){b.at + panel * WH_PANEL * b.depth, b.depth,
                                       wh_panel_columns(b.columns, panel)});
        }
    }
}
