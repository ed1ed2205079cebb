/* The table of options, which drives parsing, --help and, through manual.awk, the manual page. An
 * option has a row for each meaning that it has, and all its rows fill the same field. */
#include "options.h"

#define FIELD(name) offsetof(arguments, name)
#define GROUP(title, accepting) \
    { \
        .commands = (accepting), .help = (title) \
    }

/* manual.awk spells these out too. */
#define WITH_MODEL (ALL_COMMANDS & ~(DATA | DOWNLOAD | DEVICES | DOCTOR))
#define AFTER_TUNING (WITH_MODEL & ~FINETUNE)
#define WITH_IMAGES (WITH_MODEL & ~RUN)
#define WITH_DEVICE (WITH_MODEL & ~(EXPORT | INFO))

/* clang-format off */
const option_row option_rows[] = {
    GROUP("Files", 0),
    {"output", 'o', FINETUNE, as_text, FIELD(output), "DIR", "the folder for the model, its checkpoint and its report"},
    {"output", 'o', PREDICT, as_text, FIELD(output), "DIR", "draw the results into this folder"},
    {"output", 'o', EVAL, as_text, FIELD(output), "DIR", "write report.html into this folder"},
    {"output", 'o', QUANTIZE, as_text, FIELD(output), "DIR", "the folder for the new model"},
    {"output", 'o', RUN, as_text, FIELD(output), "DIR", "the folder for the outputs, as 0.npy, 1.npy and so on"},
    {"output", 'o', EXPORT, as_text, FIELD(output), "X.onnx", "the file to write"},
    {"input", 'i', RUN, as_list, FIELD(inputs), "[NAME=]X.npy", "an input tensor; repeat for each"},
    {"overwrite", 0, FINETUNE | QUANTIZE, as_flag, FIELD(finetune.overwrite), NULL, "replace what is already in that folder"},
    {"resume", 0, FINETUNE, as_flag, FIELD(finetune.resume), NULL, "go on from the checkpoint in that folder, with its options"},

    GROUP("Results", 0),
    {"batch", 0, PREDICT, as_count, FIELD(batch), "N", "images at once (32; for boxes 8; for masks and anomalies 4)"},
    {"top", 0, PREDICT, as_count, FIELD(top), "K", "how many classes (5) or boxes (all) to show"},
    {"threshold", 0, PREDICT, as_number, FIELD(threshold), "X", "the least score of a box or an anomaly (the model's own, or 0.3)"},
    {"csv", 0, PREDICT, as_flag, FIELD(csv), NULL, "print a CSV table, a row per image or box"},
    {"explain", 0, PREDICT, as_flag, FIELD(explain), NULL, "draw what speaks for a classifier's answer, to -o DIR"},
    {"embed", 0, PREDICT, as_flag, FIELD(embed), NULL, "print each image's embedding"},

    GROUP("Quantizing", 0),
    {"images", 0, QUANTIZE, as_count, FIELD(quantize.images), "N", "how many to calibrate on (256)"},
    {"tolerance", 0, QUANTIZE, as_number, FIELD(quantize.tolerance), "SHARE", "how much the answers may change; lower keeps more layers in floats (0.05)"},

    GROUP("Checking", 0),
    {"against", 0, CHECK, as_text, FIELD(against), "DEVICE", "the device to compare with (ref)"},
    {"train", 0, CHECK, as_flag, FIELD(train), NULL, "check a training step, not inference"},
    {"batch", 0, CHECK, as_count, FIELD(batch), "N", "random images, where no IMAGE is given (4)"},

    GROUP("Timing", 0),
    {"train", 0, BENCH, as_flag, FIELD(train), NULL, "time a training step, not inference"},
    {"batch", 0, BENCH, as_count, FIELD(batch), "N", "images at once (1)"},
    {"seconds", 0, BENCH, as_number, FIELD(seconds), "S", "how long to measure (3)"},
    {"profile", 0, BENCH, as_flag, FIELD(profile), NULL, "time each kernel too, and write a trace"},
    {"trace", 0, BENCH, as_text, FIELD(trace), "FILE", "where the trace goes, for Perfetto (whet-trace.json)"},

    GROUP("Training", 0),
    {"epochs", 0, FINETUNE, as_count, FIELD(finetune.epochs), "N", "passes over the data (10; for boxes and regression 30)"},
    {"batch", 0, FINETUNE, as_count, FIELD(batch), "N", "images at once (32; for masks and boxes 8)"},
    {"freeze", 0, FINETUNE | CHECK, as_text, FIELD(trainer.freeze), "LAYERS", "train none of these: 'backbone', or a list such as conv1,bn1,layer1"},
    {"lora", 0, FINETUNE | CHECK | BENCH, as_count, FIELD(lora), "RANK", "train low-rank adapters and the head only"},
    {"patience", 0, FINETUNE, as_count, FIELD(finetune.patience), "N", "stop after N epochs without a better score"},
    {"best", 0, FINETUNE, as_text, FIELD(finetune.best_metric), "METRIC", "what picks the best epoch, such as macro_f1 or val_loss"},
    {"keep-last", 0, FINETUNE, as_flag, FIELD(finetune.keep_last), NULL, "save the last epoch's model, not the best"},
    {"false-alarms", 0, FINETUNE, as_number, FIELD(finetune.false_alarm_rate), "SHARE", "of good images that may count as anomalous (0.05)"},
    {"accumulate", 0, FINETUNE, as_count, FIELD(finetune.accumulate), "N", "batches to a step (1)"},
    {"last-batch", 0, FINETUNE, as_choice, FIELD(finetune.last_batch), "keep|drop|roll|auto", "what becomes of a short last batch (auto: even out a tiny one)"},
    {"ema", 0, FINETUNE, as_number, FIELD(trainer.ema_decay), "DECAY", "keep a moving average of the weights"},
    {"checkpoint-epochs", 0, FINETUNE, as_count, FIELD(finetune.checkpoint_epochs), "N", "epochs between checkpoints (1, at least 30 s apart)"},
    {"checkpoint-steps", 0, FINETUNE, as_count, FIELD(finetune.checkpoint_steps), "N", "steps between checkpoints"},

    GROUP("Optimizer", 0),
    {"optimizer", 0, FINETUNE | CHECK, as_choice, FIELD(trainer.optimizer), "adamw|sgd", "how weights are updated (adamw)"},
    {"lr", 0, FINETUNE, as_number, FIELD(trainer.rate), "RATE", "the peak learning rate (AdamW 0.0005, SGD 0.02; it depends on the model)"},
    {"head-lr-factor", 0, FINETUNE, as_number, FIELD(trainer.head_rate_factor), "X", "how much faster the head learns (10; transformers 100)"},
    {"momentum", 0, FINETUNE, as_number, FIELD(trainer.momentum), "X", "SGD's momentum, or AdamW's first beta (0.9)"},
    {"nesterov", 0, FINETUNE, as_flag, FIELD(trainer.nesterov), NULL, "Nesterov's momentum, for SGD"},
    {"weight-decay", 0, FINETUNE, as_number, FIELD(trainer.weight_decay), "X", "how fast weights shrink (AdamW 0.05, SGD 0.0001)"},
    {"decay-all", 0, FINETUNE, as_flag, FIELD(trainer.decay_vectors), NULL, "decay biases and norms too"},
    {"clip", 0, FINETUNE, as_number, FIELD(trainer.clip_norm), "NORM", "the largest gradient norm"},
    {"schedule", 0, FINETUNE, as_choice, FIELD(schedule), "cosine|constant|step|poly", "how the rate falls (cosine)"},
    {"warmup", 0, FINETUNE, as_number, FIELD(finetune.warmup), "SHARE", "of the steps, over which the rate rises (0.1)"},
    {"milestones", 0, FINETUNE, as_numbers, FIELD(milestones), "30,60,90", "the epochs after which 'step' lowers the rate"},
    {"gamma", 0, FINETUNE, as_number, FIELD(gamma), "X", "what 'step' multiplies the rate by (0.1)"},
    {"power", 0, FINETUNE, as_number, FIELD(power), "X", "the power of 'poly' (0.9)"},

    GROUP("Loss", 0),
    {"class-weights", 0, FINETUNE, as_weights, 0, "WEIGHTS", "balanced, NAME=X,... or a number for each class"},
    {"balance", 0, FINETUNE, as_flag, FIELD(finetune.balanced_sampling), NULL, "give each class an equal share of every epoch"},
    {"label-smoothing", 0, FINETUNE, as_number, FIELD(trainer.label_smoothing), "X", "the share of each label that is spread over all classes (0)"},
    {"focal", 0, FINETUNE | CHECK, as_number, FIELD(trainer.focal_gamma), "GAMMA", "use the focal loss, with a gamma such as 2"},
    {"dice", 0, FINETUNE | CHECK, as_number, FIELD(trainer.dice_weight), "X", "how much of the Dice loss a segmenter adds (0; with --tile or a U-Net 1)"},
    {"aux-weight", 0, FINETUNE, as_number, FIELD(trainer.aux_weight), "X", "the weight of a segmenter's auxiliary loss (0.5)"},

    GROUP("Augmentation", 0),
    {"no-crop", 0, FINETUNE, as_off, FIELD(finetune.random_crop), NULL, "no random crops; for boxes, no scaling, mosaics or colour jitter"},
    {"crop-area", 0, FINETUNE, as_number, FIELD(finetune.crop_area), "SHARE", "the least of an image that a crop keeps (0.35)"},
    {"no-flip", 0, FINETUNE, as_off, FIELD(finetune.random_flip), NULL, "no random flips"},
    {"flip", 0, FINETUNE, as_flag, FIELD(finetune.random_flip), NULL, "random flips for regression too"},
    {"flip-vertical", 0, FINETUNE, as_flag, FIELD(finetune.flip_vertical), NULL, "flip images upside down too"},
    {"quarter-turns", 0, FINETUNE, as_flag, FIELD(finetune.quarter_turns), NULL, "turn images by 0, 90, 180 or 270 degrees"},
    {"rotate", 0, FINETUNE, as_number, FIELD(finetune.rotation), "DEGREES", "rotate images by up to this, either way (0)"},
    {"shift", 0, FINETUNE, as_number, FIELD(finetune.shift), "SHARE", "move images by up to this much of each side (0)"},
    {"colour-jitter", 0, FINETUNE, as_number, FIELD(finetune.colour_jitter), "X", "how much brightness and colours vary, up to 2 (0; for boxes 1)"},
    {"brightness", 0, FINETUNE, as_number, FIELD(finetune.brightness), "X", "vary it by a factor of up to 1 + X (0, or as --colour-jitter)"},
    {"contrast", 0, FINETUNE, as_number, FIELD(finetune.contrast), "X", "vary it by a factor of up to 1 + X (0, or as --colour-jitter)"},
    {"mosaic", 0, FINETUNE, as_number, FIELD(finetune.mosaic), "SHARE", "of samples made from four images, for boxes (0.5)"},

    GROUP("Data", 0),
    {"batch", 0, EVAL, as_count, FIELD(batch), "N", "images at once (32; for masks and boxes 8)"},
    {"split", 0, EVAL, as_choice, FIELD(split), "train|val|test", "what to score (val, else test, else all)"},
    {"task", 0, DATA | FINETUNE | EVAL | QUANTIZE, as_choice, FIELD(task), "auto|classify|multi-label|segment|detect|regress|anomaly", "what to learn, where the data leaves doubt (auto)"},
    {"labels", 0, DATA | FINETUNE | EVAL | QUANTIZE, as_text, FIELD(labels), "NAME", "a list's columns, the masks' folder or suffix, part of the boxes' path, or the good folder"},
    {"encoding", 0, DATA | FINETUNE | EVAL | QUANTIZE, as_text, FIELD(encoding), "NAME", "of lists, such as CP1252 or UTF-16 (UTF-8)"},
    {"ignore-label", 0, DATA | FINETUNE | EVAL | QUANTIZE, as_label, FIELD(ignore_label), "N", "the value in masks to leave out (255)"},
    {"multi-label", 0, DATA | FINETUNE, as_flag, FIELD(multi_label), NULL, "the same as --task multi-label"},
    {"skip-bad", 0, DATA | FINETUNE | EVAL | QUANTIZE, as_flag, FIELD(skip_bad), NULL, "read every image first; list and leave out bad ones"},
    {"decode", 0, FINETUNE, as_choice, FIELD(finetune.decoding), "auto|exact|reduced", "whether large JPEGs are decoded smaller (auto: for random crops)"},
    {"decode", 0, EVAL, as_choice, FIELD(finetune.decoding), "auto|exact|reduced", "whether large JPEGs are decoded smaller (auto: no)"},
    {"image-cache", 0, FINETUNE, as_mebibytes, FIELD(finetune.image_cache), "MIB", "decoded images to keep between epochs; 0 for none (512)"},

    GROUP("Model", WITH_MODEL),
    {"arch", 0, WITH_MODEL, as_text, FIELD(architecture), "NAME", "the architecture of a weights file; or a new head: fcn, deeplabv3, unet, fpn"},
    {"prefix", 0, WITH_MODEL, as_text, FIELD(prefix), "NAME", "which network of a weights file, such as model_ema."},
    {"head", 0, FINETUNE, as_head, 0, "auto|new|extend|none|NODE", "auto keeps tuned classes; none drops the head; an ONNX model ends at NODE"},
    {"head", 0, AFTER_TUNING, as_head, 0, "NODE", "none drops the head; an ONNX model ends at NODE"},
    {"seed", 0, FINETUNE, as_seed, FIELD(seed), "N", "for the split, the new head and augmentation (0)"},
    {"seed", 0, DATA | EVAL, as_seed, FIELD(seed), "N", "for the images that are held out (0)"},
    {"seed", 0, QUANTIZE, as_seed, FIELD(seed), "N", "for the images that are held out, and those to calibrate on (0)"},
    {"seed", 0, CHECK | EXPORT, as_seed, FIELD(seed), "N", "for random weights and inputs (0)"},

    GROUP("Preprocessing, in place of the model's own", WITH_MODEL),
    {"size", 0, WITH_IMAGES, as_size, FIELD(size), "N|WxH", "the input size"},
    {"tile", 0, WITH_IMAGES, as_size, FIELD(tile), "N|WxH", "cut images into tiles of this size, and do not scale them"},
    {"fit", 0, WITH_IMAGES, as_choice, FIELD(fit), "crop|stretch|letterbox|stretch-crop", "how an image takes that size"},
    {"mean", 0, WITH_IMAGES, as_triple, FIELD(mean), "A,B,C", "subtracted from the channels, in 0 to 255 units"},
    {"std", 0, WITH_IMAGES, as_triple, FIELD(std), "A,B,C", "what the channels are then divided by"},
    {"levels", 0, WITH_IMAGES, as_levels, FIELD(levels), "LOW,HIGH", "the values of black and white, such as 0,4095 for 12 bits"},
    {"bgr", 0, WITH_IMAGES, as_flag, FIELD(bgr), NULL, "the model takes blue first"},

    GROUP("Device", ALL_COMMANDS),
    {"device", 0, FINETUNE | EVAL | BENCH, as_text, FIELD(device), "NAME", "auto, cpu, cuda, cuda:N or ref; a list such as cuda:0,cuda:1 shares the work (auto)"},
    {"device", 0, PREDICT | QUANTIZE | RUN | CHECK, as_text, FIELD(device), "NAME", "auto, cpu, cuda, cuda:N or ref (auto)"},
    {"precision", 0, FINETUNE | CHECK | BENCH, as_choice, FIELD(precision), "auto|f32|tf32|fp16|bf16", "(auto: fp16 on a GPU; on a CPU bf16 where it is fast, else f32)"},
    {"precision", 0, PREDICT | EVAL | QUANTIZE | RUN, as_choice, FIELD(precision), "auto|f32|tf32|fp16|bf16", "(auto: fp16 on a GPU, f32 on a CPU)"},
    {"layout", 0, WITH_DEVICE, as_choice, FIELD(layout), "auto|nchw|nhwc", "the order of tensors in memory (auto)"},
    {"threads", 0, WITH_DEVICE, as_count, FIELD(threads), "N", "for the CPU's kernels and for loading (one per core)"},
    {"threads", 0, DATA, as_count, FIELD(threads), "N", "for reading images (one per core)"},
    {"deterministic", 0, WITH_DEVICE, as_flag, FIELD(deterministic), NULL, "the same bits on every run"},
    {"always-tune", 0, FINETUNE | EVAL | CHECK, as_flag, FIELD(always_tune), NULL, "time a GPU's kernels against each other for a short job too"},
    {"debug", 0, WITH_DEVICE, as_flag, FIELD(debug), NULL, "slow: name the node behind a fault or a NaN"},
    {"cache-dir", 0, WITH_DEVICE, as_text, FIELD(cache_directory), "DIR", "for a GPU's compiled kernels; '' for none (~/.cache/whet)"},

    GROUP("Several devices", 0),
    {"sync-bn", 0, FINETUNE | BENCH, as_flag, FIELD(trainer.sync_batch_norm), NULL, "BatchNorm over the batch of all replicas"},
    {"reduce", 0, FINETUNE | BENCH, as_choice, FIELD(reduce), "auto|device|host", "where replicas add up their gradients (auto)"},
    {"timeout", 0, FINETUNE | EVAL | BENCH, as_number, FIELD(timeout), "S", "the longest wait for another replica (300)"},

    GROUP("Messages", ALL_COMMANDS),
    {"json", 0, ALL_COMMANDS, as_flag, FIELD(json), NULL, "print one JSON object a line"},
    {"quiet", 'q', ALL_COMMANDS, as_flag, FIELD(quiet), NULL, "no progress or notes"},
    {"verbose", 'v', WITH_DEVICE, as_flag, FIELD(verbose), NULL, "log compiling and tuning"},
    {"help", 'h', ALL_COMMANDS, as_flag, FIELD(help), NULL, "show this"},
};
/* clang-format on */

const size_t option_row_count = COUNT(option_rows);
_Static_assert(COUNT(option_rows) <= MAX_OPTION_ROWS, "getopt's table must hold them");
