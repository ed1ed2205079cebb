/* The table of built-in architectures, and ImageNet's class names. */
#include "models.h"

const wh_architecture wh_architectures[] = {
    {"resnet18", wh_build_resnet, &(const wh_resnet_plan){false, {2, 2, 2, 2}}},
    {"resnet34", wh_build_resnet, &(const wh_resnet_plan){false, {3, 4, 6, 3}}},
    {"resnet50", wh_build_resnet, &(const wh_resnet_plan){true, {3, 4, 6, 3}}},
    {"resnet101", wh_build_resnet, &(const wh_resnet_plan){true, {3, 4, 23, 3}}},
    {"resnet152", wh_build_resnet, &(const wh_resnet_plan){true, {3, 8, 36, 3}}},
    {NULL, NULL, NULL},
};

const char *const wh_imagenet_classes[WH_IMAGENET_CLASS_COUNT] = {
#include "imagenet_classes.inc"
};
