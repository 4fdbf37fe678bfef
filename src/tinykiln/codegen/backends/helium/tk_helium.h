/* What every Helium kernel needs. */
#ifndef TK_HELIUM_H
#define TK_HELIUM_H

#include <stddef.h>
#include <stdint.h>

#include "tk_assembly.h"

#ifndef __ARM_FEATURE_MVE
#error "Built for Helium: use -mcpu=cortex-m55 with -mfloat-abi=hard or softfp. \
For a Cortex-M55 without Helium, build the target cortex-m55-nomve."
#endif

/* One copy serves every layer. */
#define TK_HELIUM_SHARED static __attribute__((noinline, unused))

#endif
