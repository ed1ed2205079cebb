ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -include config.h -I$(srcdir)/include -I$(srcdir)/lib \
	-I$(srcdir)/models -I$(srcdir)/tests/support -Igenerated $(DEPENDENCY_CPPFLAGS) $(DNNL_CPPFLAGS) $(CUDA_CPPFLAGS) \
	-DWH_MODULE_DIRECTORY='"$(pkglibdir)"'
# The two -fno flags let loops with square roots and comparisons vectorise. They change no result.
AM_CFLAGS = -std=c11 $(WARNING_FLAGS) -Wstrict-prototypes -Wmissing-prototypes -fvisibility=hidden \
	-fno-math-errno -fno-trapping-math -pthread $(OPENMP_CFLAGS)

EXTRA_DIST = bootstrap debian docs examples models/imagenet_classes.txt pyproject.toml \
	bench/requirements.txt $(wildcard $(srcdir)/bench/*.py $(srcdir)/bench/*.sh)
BUILT_SOURCES = generated/imagenet_classes.inc generated/build_id.h
CLEANFILES = $(BUILT_SOURCES)

pkginclude_HEADERS = \
	include/whet/dataset.h \
	include/whet/device.h \
	include/whet/diagnose.h \
	include/whet/finetune.h \
	include/whet/quantize.h \
	include/whet/graph.h \
	include/whet/image.h \
	include/whet/model.h \
	include/whet/ops.h \
	include/whet/predictor.h \
	include/whet/status.h \
	include/whet/team.h \
	include/whet/tensor.h \
	include/whet/trainer.h \
	include/whet/whet.h \
	include/whet/whet.hpp

# ---- The library ----

lib_LTLIBRARIES = libwhet.la
pkglib_LTLIBRARIES =
# docs/installing.md says when this version changes.
libwhet_la_LDFLAGS = -version-info 1:0:1 -no-undefined -export-symbols-regex '^whet_'
libwhet_la_LIBADD = $(DNNL_RPATH) $(IMAGE_LIBS) $(JANSSON_LIBS) $(UTF8PROC_LIBS) \
	$(MARKUP_LIBS) -ldl -lm
libwhet_la_SOURCES = \
	lib/backend.h \
	lib/core/affine.h \
	lib/core/dtype.c \
	lib/core/dtype.h \
	lib/core/error.c \
	lib/core/error.h \
	lib/core/json.c \
	lib/core/json.h \
	lib/core/memory.c \
	lib/core/memory.h \
	lib/core/parallel.c \
	lib/core/parallel.h \
	lib/core/portable.h \
	lib/core/random.h \
	lib/core/search.h \
	lib/core/shape.c \
	lib/core/shape.h \
	lib/core/tensor.c \
	lib/core/tensor.h \
	lib/core/text.c \
	lib/core/text.h \
	lib/core/thread_pool.c \
	lib/core/thread_pool.h \
	lib/core/os/clock.h \
	lib/core/os/cores.c \
	lib/core/os/cores.h \
	lib/core/os/file.c \
	lib/core/os/file.h \
	lib/core/os/library.h \
	lib/core/os/process.c \
	lib/core/os/process.h \
	lib/core/os/thread.h \
	lib/graph/builder.c \
	lib/graph/clone.c \
	lib/graph/graph.c \
	lib/graph/graph.h \
	lib/graph/op.h \
	lib/graph/rewrite.h \
	lib/onnx/document.c \
	lib/onnx/document.h \
	lib/onnx/export.c \
	lib/onnx/export.h \
	lib/onnx/edits/batch.c \
	lib/onnx/edits/batch.h \
	lib/onnx/edits/detector.c \
	lib/onnx/edits/detector.h \
	lib/onnx/edits/head.c \
	lib/onnx/edits/grids.c \
	lib/onnx/edits/grids.h \
	lib/onnx/edits/fold.c \
	lib/onnx/edits/fold.h \
	lib/onnx/edits/qdq.c \
	lib/onnx/edits/qdq.h \
	lib/onnx/edits/qlinear.c \
	lib/onnx/edits/qlinear.h \
	lib/onnx/edits/head.h \
	lib/onnx/edits/opset.c \
	lib/onnx/edits/opset.h \
	lib/onnx/edits/tidy.c \
	lib/onnx/edits/tidy.h \
	lib/onnx/format/file.h \
	lib/onnx/format/read.c \
	lib/onnx/format/read_tensor.c \
	lib/onnx/format/schema.h \
	lib/onnx/format/skim.c \
	lib/onnx/format/wire.c \
	lib/onnx/format/wire.h \
	lib/onnx/format/write.c \
	lib/onnx/operators/arithmetic.c \
	lib/onnx/operators/einsum.c \
	lib/onnx/operators/indexing.c \
	lib/onnx/operators/layers.c \
	lib/onnx/operators/movements.c \
	lib/onnx/operators/operators.c \
	lib/onnx/operators/operators.h \
	lib/onnx/operators/recurrent.c \
	lib/onnx/operators/quantized.c \
	lib/onnx/operators/quantized.h \
	lib/onnx/operators/reductions.c \
	lib/onnx/operators/regions.c \
	lib/onnx/operators/resize.c \
	lib/onnx/operators/term.c \
	lib/onnx/operators/term.h \
	lib/onnx/operators/term_move.c \
	lib/onnx/operators/windows.c \
	lib/onnx/translation/counts.c \
	lib/onnx/translation/counts.h \
	lib/onnx/translation/sizes.c \
	lib/onnx/translation/sizes.h \
	lib/onnx/translation/translate.c \
	lib/onnx/translation/translate.h \
	lib/ops/attributes.h \
	lib/ops/formulas.h \
	lib/ops/host.c \
	lib/ops/indexing.h \
	lib/ops/ops.h \
	lib/ops/settings.h \
	lib/ops/window.h \
	lib/ops/layers/attention.c \
	lib/ops/layers/batch_norm.c \
	lib/ops/layers/conv.c \
	lib/ops/layers/deformable_attention.c \
	lib/ops/layers/dropout.c \
	lib/ops/layers/integer.c \
	lib/ops/layers/integer.h \
	lib/ops/layers/layer_norm.c \
	lib/ops/layers/linear.c \
	lib/ops/layers/pool.c \
	lib/ops/layers/window_shape.c \
	lib/ops/sampling/gather.c \
	lib/ops/sampling/grid_sample.c \
	lib/ops/sampling/resample.c \
	lib/ops/sampling/resample.h \
	lib/ops/sampling/resize.c \
	lib/ops/sampling/suppress.c \
	lib/ops/sampling/top_k.c \
	lib/ops/tensors/concat.c \
	lib/ops/tensors/like.c \
	lib/ops/tensors/pointwise.c \
	lib/ops/tensors/reduce.c \
	lib/ops/tensors/view.c \
	lib/ops/training/collective.c \
	lib/ops/training/collective.h \
	lib/ops/training/loss.c \
	lib/ops/training/optimizer.c \
	lib/ops/training/upsampled_loss.c \
	lib/passes/epilogue.c \
	lib/passes/fuse.c \
	lib/passes/flatten.c \
	lib/passes/gemm_epilogue.c \
	lib/passes/gradients.c \
	lib/passes/in_place_concat.c \
	lib/passes/memory.c \
	lib/passes/pad_channels.c \
	lib/passes/passes.h \
	lib/passes/precision.c \
	lib/passes/prune.c \
	lib/passes/quantized.c \
	lib/passes/recompute.c \
	lib/passes/region.c \
	lib/passes/rematerialise.c \
	lib/passes/rows.c \
	lib/passes/schedule.c \
	lib/passes/specialise.c \
	lib/passes/verify.c \
	lib/passes/weight_casts.c \
	lib/layout/layout.c \
	lib/layout/layout.h \
	lib/backend_cpu/argmax.c \
	lib/backend_cpu/copy.h \
	lib/backend_cpu/backends.c \
	lib/backend_cpu/backends.h \
	lib/backend_cpu/gather.c \
	lib/backend_cpu/kernels.h \
	lib/backend_cpu/libraries.c \
	lib/backend_cpu/matmul/attention.c \
	lib/backend_cpu/matmul/batched.c \
	lib/backend_cpu/matmul/product.c \
	lib/backend_cpu/matmul/product.h \
	lib/backend_cpu/move.c \
	lib/backend_cpu/packed.c \
	lib/backend_cpu/pool.c \
	lib/backend_cpu/threads.c \
	lib/backend_cpu/conv/conv.c \
	lib/backend_cpu/conv/conv.h \
	lib/backend_cpu/conv/depthwise.c \
	lib/backend_cpu/conv/im2col_gemm.c \
	lib/backend_cpu/conv/max_pool.c \
	lib/backend_cpu/conv/weight_gradient.c \
	lib/backend_cpu/conv/winograd.c \
	lib/backend_cpu/fused/bytecode.c \
	lib/backend_cpu/fused/interpreter.c \
	lib/backend_cpu/fused/interpreter.h \
	lib/backend_cpu/fused/region.c \
	lib/backend_cpu/fused/requantize.c \
	lib/backend_cpu/fused/rows.c \
	lib/backend_cpu/fused/tile.c \
	lib/backend_cpu/fused/tile.h \
	lib/backend_cpu/fused/threaded.c \
	lib/backend_cpu/fused/threaded.h \
	lib/backend_cpu/ref/attention.c \
	lib/backend_cpu/ref/blas.c \
	lib/backend_cpu/ref/blas.h \
	lib/backend_cpu/ref/elementwise.c \
	lib/backend_cpu/ref/gemm.c \
	lib/backend_cpu/ref/move.c \
	lib/backend_cpu/ref/pool.c \
	lib/backend_cpu/ref/ref.c \
	lib/backend_cpu/ref/ref.h \
	lib/backend_cpu/ref/upsampled_loss.c \
	lib/backend_cpu/vector/activations.h \
	lib/backend_cpu/vector/avx2.c \
	lib/backend_cpu/vector/avx512.c \
	lib/backend_cpu/vector/depthwise.h \
	lib/backend_cpu/vector/f32_only.h \
	lib/backend_cpu/vector/formulas.h \
	lib/backend_cpu/vector/integer_winograd.h \
	lib/backend_cpu/vector/interpreter.h \
	lib/backend_cpu/vector/loops.h \
	lib/backend_cpu/vector/microkernel.h \
	lib/backend_cpu/vector/pool.h \
	lib/backend_cpu/vector/portable.c \
	lib/backend_cpu/vector/register_epilogue.h \
	lib/backend_cpu/vector/bytes.h \
	lib/backend_cpu/vector/requantize.h \
	lib/backend_cpu/vector/rows.h \
	lib/backend_cpu/vector/table.h \
	lib/backend_cpu/vector/winograd.h \
	lib/runtime/backends.c \
	lib/runtime/backends.h \
	lib/runtime/compare.c \
	lib/runtime/compare.h \
	lib/runtime/compile.c \
	lib/runtime/constants.c \
	lib/runtime/debug.c \
	lib/runtime/device.c \
	lib/runtime/device.h \
	lib/runtime/disk_cache.c \
	lib/runtime/doctor.c \
	lib/runtime/executor.c \
	lib/runtime/executor.h \
	lib/runtime/fork.c \
	lib/runtime/host_node.c \
	lib/runtime/host_node.h \
	lib/runtime/module.c \
	lib/runtime/module.h \
	lib/runtime/peers.c \
	lib/runtime/peers.h \
	lib/runtime/program.h \
	lib/runtime/program_cache.c \
	lib/runtime/replicas.c \
	lib/runtime/run.c \
	lib/runtime/self_test.c \
	lib/formats/json_outline.c \
	lib/formats/json_outline.h \
	lib/formats/npy.c \
	lib/formats/paths.c \
	lib/formats/paths.h \
	lib/formats/recordio.c \
	lib/formats/recordio.h \
	lib/formats/safetensors.c \
	lib/formats/safetensors.h \
	lib/tasks/anomaly.c \
	lib/tasks/anomaly.h \
	lib/tasks/classes.c \
	lib/tasks/classes.h \
	lib/tasks/classify.c \
	lib/tasks/heat.c \
	lib/tasks/heat.h \
	lib/tasks/detect/assigner.c \
	lib/tasks/detect/assigner.h \
	lib/tasks/detect/boxes.c \
	lib/tasks/detect/boxes.h \
	lib/tasks/detect/dense_head.c \
	lib/tasks/detect/detect.c \
	lib/tasks/detect/heads.h \
	lib/tasks/detect/hungarian.c \
	lib/tasks/detect/hungarian.h \
	lib/tasks/detect/matching.c \
	lib/tasks/detect/matching.h \
	lib/tasks/detect/matching_costs.c \
	lib/tasks/detect/matching_costs.h \
	lib/tasks/detect/metrics.c \
	lib/tasks/detect/metrics.h \
	lib/tasks/detect/nodes.c \
	lib/tasks/detect/nodes.h \
	lib/tasks/detect/select.c \
	lib/tasks/detect/select.h \
	lib/tasks/detect/set_head.c \
	lib/tasks/mask.c \
	lib/tasks/mask.h \
	lib/tasks/metrics.c \
	lib/tasks/metrics.h \
	lib/tasks/multi_label.c \
	lib/tasks/object.h \
	lib/tasks/regions.c \
	lib/tasks/regress.c \
	lib/tasks/segment.c \
	lib/tasks/table.c \
	lib/tasks/tally.c \
	lib/tasks/tally.h \
	lib/tasks/target.c \
	lib/tasks/target.h \
	lib/tasks/task.c \
	lib/tasks/task.h \
	lib/data/dataset.c \
	lib/data/dataset.h \
	lib/data/defects.c \
	lib/data/describe.c \
	lib/data/describe.h \
	lib/data/inspect.c \
	lib/data/inspect.h \
	lib/data/decode/decode.c \
	lib/data/decode/decode.h \
	lib/data/decode/decode_jpeg.c \
	lib/data/decode/decode_other.c \
	lib/data/decode/decode_png.c \
	lib/data/decode/decode_pnm.c \
	lib/data/decode/decode_tiff.c \
	lib/data/decode/decode_webp.c \
	lib/data/decode/formats.c \
	lib/data/decode/image.c \
	lib/data/decode/orientation.c \
	lib/data/decode/tiff_samples.c \
	lib/data/decode/tiff_samples.h \
	lib/data/layouts/anomalies.c \
	lib/data/layouts/callbacks.c \
	lib/data/layouts/classes.c \
	lib/data/layouts/classes.h \
	lib/data/layouts/detect.c \
	lib/data/layouts/finder.c \
	lib/data/layouts/finder.h \
	lib/data/layouts/folder.c \
	lib/data/layouts/layouts.h \
	lib/data/layouts/names.c \
	lib/data/layouts/names.h \
	lib/data/layouts/opening.c \
	lib/data/layouts/opening.h \
	lib/data/layouts/polygons/drawing.c \
	lib/data/layouts/polygons/drawing.h \
	lib/data/layouts/polygons/labelme.c \
	lib/data/layouts/polygons/outlines.c \
	lib/data/layouts/polygons/outlines.h \
	lib/data/layouts/polygons/polygons.c \
	lib/data/layouts/polygons/polygons.h \
	lib/data/layouts/records.c \
	lib/data/layouts/skip_bad.c \
	lib/data/layouts/skip_bad.h \
	lib/data/layouts/split.c \
	lib/data/layouts/split.h \
	lib/data/layouts/synthetic.c \
	lib/data/layouts/tree.c \
	lib/data/layouts/tree.h \
	lib/data/layouts/unused.c \
	lib/data/layouts/boxes/boxes.c \
	lib/data/layouts/boxes/coco.c \
	lib/data/layouts/boxes/collection.c \
	lib/data/layouts/boxes/collection.h \
	lib/data/layouts/boxes/samples.c \
	lib/data/layouts/boxes/samples.h \
	lib/data/layouts/boxes/splits.c \
	lib/data/layouts/boxes/splits.h \
	lib/data/layouts/boxes/voc.c \
	lib/data/layouts/boxes/voc_file.c \
	lib/data/layouts/boxes/voc_file.h \
	lib/data/layouts/boxes/yolo.c \
	lib/data/layouts/boxes/yolo_config.c \
	lib/data/layouts/boxes/yolo_config.h \
	lib/data/layouts/boxes/yolo_labels.c \
	lib/data/layouts/boxes/yolo_labels.h \
	lib/data/layouts/lists/columns.c \
	lib/data/layouts/lists/columns.h \
	lib/data/layouts/lists/contents.c \
	lib/data/layouts/lists/contents.h \
	lib/data/layouts/lists/csv.c \
	lib/data/layouts/lists/csv.h \
	lib/data/layouts/lists/fields.c \
	lib/data/layouts/lists/fields.h \
	lib/data/layouts/lists/lists.c \
	lib/data/layouts/lists/numbers.c \
	lib/data/layouts/lists/numbers.h \
	lib/data/layouts/lists/repeats.c \
	lib/data/layouts/lists/repeats.h \
	lib/data/layouts/lists/rows.c \
	lib/data/layouts/lists/rows.h \
	lib/data/layouts/lists/table.c \
	lib/data/layouts/lists/table.h \
	lib/data/layouts/masks/code.c \
	lib/data/layouts/masks/code.h \
	lib/data/layouts/masks/legend.c \
	lib/data/layouts/masks/legend.h \
	lib/data/layouts/masks/levels.c \
	lib/data/layouts/masks/levels.h \
	lib/data/layouts/masks/masks.c \
	lib/data/layouts/masks/pairs.c \
	lib/data/layouts/masks/pairs.h \
	lib/data/layouts/masks/survey.c \
	lib/data/layouts/masks/survey.h \
	lib/data/layouts/masks/unnamed.c \
	lib/data/layouts/masks/unnamed.h \
	lib/data/loader/cache.c \
	lib/data/loader/cache.h \
	lib/data/loader/focus.c \
	lib/data/loader/focus.h \
	lib/data/loader/loader.c \
	lib/data/loader/loader.h \
	lib/data/loader/mosaic.c \
	lib/data/loader/mosaic.h \
	lib/data/loader/plan.h \
	lib/data/loader/prepare.c \
	lib/data/loader/prepare.h \
	lib/data/loader/sampler.c \
	lib/data/loader/sampler.h \
	lib/data/transform/augment.c \
	lib/data/transform/augment.h \
	lib/data/transform/colour.c \
	lib/data/transform/colour.h \
	lib/data/transform/filter.c \
	lib/data/transform/filter.h \
	lib/data/transform/levels.c \
	lib/data/transform/levels.h \
	lib/data/transform/preprocess.c \
	lib/data/transform/preprocess.h \
	lib/data/transform/resample.c \
	lib/data/transform/resample_bytes.c \
	lib/data/transform/resample_grey.c \
	lib/data/transform/turn.c \
	lib/data/transform/turn.h \
	lib/model/describe.c \
	lib/model/features.c \
	lib/model/features.h \
	lib/model/imagenet.c \
	lib/model/model.c \
	lib/model/model.h \
	lib/model/novelty.c \
	lib/model/novelty.h \
	lib/model/scales.c \
	lib/model/scales.h \
	lib/model/task.c \
	lib/model/task.h \
	lib/model/adapt/adapt.c \
	lib/model/adapt/adapters.c \
	lib/model/adapt/adapters.h \
	lib/model/adapt/feature_maps.c \
	lib/model/adapt/feature_maps.h \
	lib/model/adapt/head.c \
	lib/model/adapt/head.h \
	lib/model/adapt/positions.c \
	lib/model/adapt/positions.h \
	lib/model/files/architecture.c \
	lib/model/files/architecture.h \
	lib/model/files/config.c \
	lib/model/files/config.h \
	lib/model/files/config_write.c \
	lib/model/files/export.c \
	lib/model/files/export.h \
	lib/model/files/open.c \
	lib/model/files/open.h \
	lib/model/files/save.c \
	lib/model/files/saved_head.c \
	lib/model/files/saved_head.h \
	lib/model/files/shards.c \
	lib/model/files/shards.h \
	lib/model/files/unwrap.c \
	lib/model/files/unwrap.h \
	lib/model/files/weights.c \
	lib/model/files/weights.h \
	lib/model/files/yolo.c \
	lib/model/files/yolo.h \
	lib/model/kinds/built_in.c \
	lib/model/kinds/built_in.h \
	lib/model/kinds/imported.c \
	lib/model/kinds/imported.h \
	lib/model/kinds/imported_decoder.c \
	lib/model/kinds/imported_decoder.h \
	lib/model/kinds/imported_document.c \
	lib/model/kinds/imported_document.h \
	lib/model/kinds/kind.h \
	lib/model/kinds/native.c \
	lib/model/kinds/native.h \
	lib/model/kinds/user_built.c \
	lib/model/kinds/user_built.h \
	lib/model/kinds/set_predictor/kind.c \
	lib/model/kinds/set_predictor/kind.h \
	lib/model/kinds/set_predictor/plan.c \
	lib/model/kinds/set_predictor/plan.h \
	lib/model/predict/explain.c \
	lib/model/predict/feed.c \
	lib/model/predict/feed.h \
	lib/model/predict/frames.c \
	lib/model/predict/frames.h \
	lib/model/predict/predictor.c \
	lib/model/predict/predictor.h \
	lib/model/predict/result.c \
	lib/model/predict/stitch.c \
	lib/model/predict/stitch.h \
	lib/model/predict/tiles.c \
	lib/model/predict/tiles.h \
	lib/parallel/communicator.c \
	lib/parallel/communicator.h \
	lib/parallel/link.c \
	lib/parallel/link.h \
	lib/parallel/path.c \
	lib/parallel/shards.c \
	lib/parallel/team.c \
	lib/parallel/team.h \
	lib/train/bench.c \
	lib/train/check.c \
	lib/train/profile.c \
	lib/train/profile.h \
	lib/train/synthetic.c \
	lib/train/synthetic.h \
	lib/train/evaluation/by_image.c \
	lib/train/evaluation/by_image.h \
	lib/train/evaluation/evaluate.c \
	lib/train/evaluation/evaluate.h \
	lib/train/evaluation/findings.c \
	lib/train/evaluation/findings.h \
	lib/train/evaluation/histogram.c \
	lib/train/evaluation/histogram.h \
	lib/train/evaluation/html.c \
	lib/train/evaluation/html.h \
	lib/train/evaluation/metric.c \
	lib/train/evaluation/mistakes.c \
	lib/train/evaluation/mistakes.h \
	lib/train/evaluation/progress.c \
	lib/train/evaluation/progress.h \
	lib/train/evaluation/report.c \
	lib/train/evaluation/report.h \
	lib/train/evaluation/scatter.c \
	lib/train/evaluation/scatter.h \
	lib/train/evaluation/scoring.c \
	lib/train/loop/anomalies.c \
	lib/train/loop/directory.c \
	lib/train/loop/finetune.c \
	lib/train/loop/frozen.c \
	lib/train/loop/priors.c \
	lib/train/loop/prototypes.c \
	lib/train/quantize/calibration.c \
	lib/train/quantize/calibration.h \
	lib/train/quantize/quantize.c \
	lib/train/quantize/range.c \
	lib/train/quantize/range.h \
	lib/train/loop/roster.c \
	lib/train/loop/roster.h \
	lib/train/loop/run.h \
	lib/train/loop/shrinking.c \
	lib/train/loop/start.c \
	lib/train/loop/trust.c \
	lib/train/loop/upload.c \
	lib/train/loop/upload.h \
	lib/train/memory/bank.c \
	lib/train/memory/bank.h \
	lib/train/memory/coreset.c \
	lib/train/memory/coreset.h \
	lib/train/options/class_weights.c \
	lib/train/options/class_weights.h \
	lib/train/options/options.c \
	lib/train/options/options.h \
	lib/train/options/recipe.c \
	lib/train/options/recipe.h \
	lib/train/step/buckets.c \
	lib/train/step/checkpoint.c \
	lib/train/step/checkpoint.h \
	lib/train/step/chunks.c \
	lib/train/step/chunks.h \
	lib/train/step/divergence.c \
	lib/train/step/logits.c \
	lib/train/step/replicas.c \
	lib/train/step/step_graphs.c \
	lib/train/step/trainer.c \
	lib/train/step/trainer.h \
	lib/train/step/weights.c \
	models/backbone.c \
	models/backbone.h \
	models/classifier.c \
	models/convnext.c \
	models/dense_head.c \
	models/dense_head.h \
	models/densenet.c \
	models/detr.c \
	models/dfine.c \
	models/dfine_encoder.c \
	models/families.h \
	models/heads.h \
	models/hgnet.c \
	models/layers.c \
	models/layers.h \
	models/mobile.c \
	models/models.c \
	models/models.h \
	models/patchcore.c \
	models/pyramid.c \
	models/resnet.c \
	models/segmenters.c \
	models/set_prediction.h \
	models/transformer.c \
	models/transformer.h \
	models/unet.c \
	models/vit.c

if HAVE_DNNL
libwhet_la_SOURCES += \
	lib/backend_cpu/onednn/compat.c \
	lib/backend_cpu/onednn/compat.h \
	lib/backend_cpu/onednn/conv_matmul.c \
	lib/backend_cpu/onednn/kernel.c \
	lib/backend_cpu/onednn/kernel.h \
	lib/backend_cpu/onednn/library.c \
	lib/backend_cpu/onednn/library.h
endif

generated/imagenet_classes.inc: models/imagenet_classes.txt
	$(AM_V_GEN)$(MKDIR_P) generated && $(SED) -e '/^#/d' -e 's/.*/"&",/' $< >$@

# The library and its modules share structs, so each must be built from the same headers: the public
# ones, and all those that the backend's table stands on.
interface_headers = $(filter %.h,$(pkginclude_HEADERS)) lib/backend.h lib/runtime/peers.h \
	$(filter lib/core/%.h lib/graph/%.h lib/ops/%.h,$(libwhet_la_SOURCES))
generated/build_id.h: $(interface_headers)
	$(AM_V_GEN)$(MKDIR_P) generated && cat $^ | cksum | \
		$(SED) 's/\([0-9]*\).*/#define WH_BUILD_ID "$(PACKAGE_VERSION)-\1"/' >$@

# ---- The CUDA module ----

# NVRTC compiles these at run time, in this order.
jit_sources = lib/backend_cuda/kernels/elements.cuh \
	lib/backend_cuda/kernels/common.cuh \
	lib/backend_cuda/kernels/region_parts.cuh \
	lib/backend_cuda/kernels/region.cuh \
	lib/backend_cuda/kernels/rows.cuh \
	lib/backend_cuda/kernels/depthwise.cuh \
	lib/backend_cuda/kernels/hopper.cuh \
	lib/backend_cuda/kernels/implicit_gemm.cuh \
	lib/backend_cuda/kernels/implicit_gemm_tma.cuh \
	lib/backend_cuda/kernels/stem_gradient.cuh \
	lib/backend_cuda/kernels/attention.cuh \
	lib/backend_cuda/kernels/small_channel.cuh \
	lib/backend_cuda/kernels/depthwise_gradient.cuh \
	lib/backend_cuda/kernels/fold.cuh
prebuilt_sources = lib/backend_cuda/kernels/prebuilt.cu \
	lib/backend_cuda/kernels/indexing.cuh \
	lib/backend_cuda/kernels/top_k.cuh \
	lib/backend_cuda/kernels/upsampled_loss.cuh
EXTRA_DIST += $(jit_sources) $(prebuilt_sources)

if HAVE_CUDA
pkglib_LTLIBRARIES += whet_cuda.la
whet_cuda_la_LDFLAGS = -module -avoid-version -shared -Wl,--no-undefined \
	-export-symbols-regex '^whet_cuda_backend$$'
whet_cuda_la_LIBADD = $(CUDA_LDFLAGS) -lcuda -ldl -lm
nodist_whet_cuda_la_SOURCES = generated/kernels_fatbin.c
whet_cuda_la_SOURCES = \
	lib/core/memory.c \
	lib/core/shape.c \
	lib/core/os/process.c \
	lib/backend_cuda/backend.c \
	lib/backend_cuda/doctor.c \
	lib/backend_cuda/doctor.h \
	lib/backend_cuda/table.c \
	lib/backend_cuda/table.h \
	lib/backend_cuda/attention/attention.c \
	lib/backend_cuda/attention/attention.h \
	lib/backend_cuda/autotune/autotune.c \
	lib/backend_cuda/autotune/autotune.h \
	lib/backend_cuda/autotune/timer.c \
	lib/backend_cuda/autotune/timer.h \
	lib/backend_cuda/conv/algorithm.c \
	lib/backend_cuda/conv/algorithm.h \
	lib/backend_cuda/conv/conv.c \
	lib/backend_cuda/conv/conv.h \
	lib/backend_cuda/conv/depthwise.c \
	lib/backend_cuda/conv/depthwise_gradient.c \
	lib/backend_cuda/conv/implicit_gemm.c \
	lib/backend_cuda/conv/signed_weights.c \
	lib/backend_cuda/conv/signed_weights.h \
	lib/backend_cuda/conv/small_channel.c \
	lib/backend_cuda/conv/source.c \
	lib/backend_cuda/conv/source.h \
	lib/backend_cuda/conv/stem.c \
	lib/backend_cuda/conv/stem.h \
	lib/backend_cuda/conv/stem_gradient.c \
	lib/backend_cuda/conv/tma.c \
	lib/backend_cuda/conv/tma.h \
	lib/backend_cuda/conv/tma_gemm.c \
	lib/backend_cuda/conv/unfused.c \
	lib/backend_cuda/device/gpu.h \
	lib/backend_cuda/device/libraries.c \
	lib/backend_cuda/device/libraries.h \
	lib/backend_cuda/device/nccl.c \
	lib/backend_cuda/device/queue.c \
	lib/backend_cuda/device/status.c \
	lib/backend_cuda/jit/compiler.c \
	lib/backend_cuda/jit/compiler.h \
	lib/backend_cuda/jit/launch.c \
	lib/backend_cuda/jit/launch.h \
	lib/backend_cuda/jit/modules.c \
	lib/backend_cuda/jit/modules.h \
	lib/backend_cuda/kernels/prebuilt_arguments.h \
	lib/backend_cuda/prebuilt/prebuilt.c \
	lib/backend_cuda/prebuilt/prebuilt.h \
	lib/backend_cuda/region/region.c \
	lib/backend_cuda/region/region.h \
	lib/backend_cuda/region/source.c \
	lib/backend_cuda/region/source.h \
	lib/backend_cuda/vendor/cublas_gemm.c \
	lib/backend_cuda/vendor/cudnn.h \
	lib/backend_cuda/vendor/cudnn_attention.c \
	lib/backend_cuda/vendor/cudnn_conv.c \
	lib/backend_cuda/vendor/cudnn_engines.c \
	lib/backend_cuda/vendor/cudnn_handles.c \
	lib/backend_cuda/vendor/vendor.h

BUILT_SOURCES += generated/jit_kernels.inc
CLEANFILES += generated/kernels.fatbin generated/kernels_fatbin.c

generated/kernels.fatbin: $(prebuilt_sources) lib/backend_cuda/kernels/prebuilt_arguments.h lib/backend_cuda/kernels/elements.cuh lib/ops/indexing.h lib/ops/window.h lib/core/random.h
	$(AM_V_GEN)$(MKDIR_P) generated && \
		$(NVCC) -fatbin -std=c++17 -I$(srcdir)/lib $(NVCC_ARCH_FLAGS) $(NVCCFLAGS) -o $@ $<

generated/kernels_fatbin.c: generated/kernels.fatbin
	$(AM_V_GEN)$(BIN2C) --const --type longlong --padd 0 --name wh_kernels_fatbin $< >$@

generated/jit_kernels.inc: $(jit_sources) Makefile
	$(AM_V_GEN)$(MKDIR_P) generated && $(SED) -e 's/[\\"]/\\&/g' -e 's/.*/"&\\n"/' $(filter %.cuh,$^) >$@
endif

# ---- The MPI module ----

if HAVE_MPI
pkglib_LTLIBRARIES += whet_mpi.la
whet_mpi_la_SOURCES = lib/parallel/mpi.c
whet_mpi_la_LIBADD = $(MPI_LIBS) -lm
whet_mpi_la_LDFLAGS = -module -avoid-version -shared -Wl,--no-undefined \
	-export-symbols-regex '^whet_mpi_module$$'
endif

# ---- The command ----

bin_PROGRAMS = cli/whet
cli_whet_LDFLAGS = $(command_rpath)
EXTRA_cli_whet_DEPENDENCIES = Makefile
cli_whet_LDADD = libwhet.la $(CRYPTO_LIBS) $(CURL_LIBS) $(IMAGE_LIBS) $(JANSSON_LIBS) \
	$(UTF8PROC_LIBS) -lm
cli_whet_SOURCES = \
	cli/cli.h \
	cli/clock.h \
	cli/data.c \
	cli/devices.c \
	cli/doctor.c \
	cli/eval.c \
	cli/finetune.c \
	cli/main.c \
	cli/progress.c \
	cli/quantize.c \
	cli/reports.c \
	cli/setup.c \
	cli/tasks.c \
	cli/terminal.c \
	cli/terminal.h \
	cli/hub/cache.c \
	cli/hub/files.c \
	cli/hub/http.c \
	cli/hub/http.h \
	cli/hub/hub.h \
	cli/hub/locks.c \
	cli/hub/model.c \
	cli/hub/retry.c \
	cli/hub/settings.c \
	cli/hub/verify.c \
	cli/options/help.c \
	cli/options/option_table.c \
	cli/options/options.c \
	cli/options/options.h \
	cli/predict/anomalies.c \
	cli/predict/boxes.c \
	cli/predict/classes.c \
	cli/predict/csv.c \
	cli/predict/draw.c \
	cli/predict/images.c \
	cli/predict/masks.c \
	cli/predict/picture_names.c \
	cli/predict/predict.c \
	cli/predict/predict.h \
	cli/predict/reader.c \
	cli/predict/values.c

man_MANS = cli/whet.1
cli/whet.1: cli/manual.awk cli/main.c cli/options/option_table.c cli/whet.1.in Makefile
	$(AM_V_GEN)$(MKDIR_P) cli && $(AWK) -v version=$(PACKAGE_VERSION) -v docdir='$(docdir)' \
		-f $(srcdir)/cli/manual.awk \
		$(srcdir)/cli/main.c $(srcdir)/cli/options/option_table.c $(srcdir)/cli/whet.1.in >$@.part && mv $@.part $@
CLEANFILES += cli/whet.1
EXTRA_DIST += cli/manual.awk cli/whet.1.in

completiondir = $(datadir)/bash-completion/completions
dist_completion_DATA = cli/completion/whet

# ---- Benchmarks, built on request ----

EXTRA_PROGRAMS = bench/cpu_worker bench/frame bench/loader
bench_cpu_worker_LDADD = libwhet.la
bench_frame_LDADD = libwhet.la
bench_loader_LDADD = libwhet.la
CLEANFILES += $(EXTRA_PROGRAMS)

include abi/Makefile.am
include install/Makefile.am
include tests/Makefile.am
include tests/fuzz/Makefile.am

clean-local:
	rm -rf abi/built fuzz tests/locales

# ---- clang-tidy, on every C and C++ file that this configuration can build ----

tidy_sources = $(sort $(filter-out generated/%,$(filter %.c,$(SOURCES)))) \
	$(fuzz_sources) examples/anomalies.c examples/count.c examples/finetune.c examples/graph.c
tidy_cxx_sources = examples/camera.cpp examples/classify.cpp examples/service.cpp \
	examples/steps.cpp tests/consumer/wrapper.cpp

# The steps that the analyser spends on a function. Its own default, 225000, takes five times as
# long, so .ci/release uses that.
TIDY_NODES = 30000

.PHONY: tidy
tidy: $(tidy_sources:.c=.tidy) $(tidy_cxx_sources:.cpp=.tidy)

.cpp.tidy:
	clang-tidy --quiet $< -- -std=c++17 -I$(srcdir)/include -isystem /usr/include/opencv4 \
		-Xclang -analyzer-config -Xclang max-nodes=$(TIDY_NODES)

.c.tidy:
	clang-tidy --quiet $< -- $(DEFS) -I. $(AM_CPPFLAGS) -std=c11 $(OPENMP_CFLAGS) \
		-fno-caret-diagnostics -Xclang -analyzer-config -Xclang max-nodes=$(TIDY_NODES)
