/* placeholder */
#include "fuzz.h"
const fuzz_target fuzz_image = {"image", NULL, NULL};
