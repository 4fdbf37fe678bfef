/* Attributes for functions whose whole body is assembly. The compiler must add nothing to them. */
#ifndef TK_ASSEMBLY_H
#define TK_ASSEMBLY_H

#if !defined(__GNUC__) || !defined(__thumb2__) || !defined(__ARM_FEATURE_DSP) || defined(__ARMEB__)
#error "Built for a little-endian Cortex-M with DSP instructions: use GCC or clang, with its -mcpu. \
For a Cortex-M33 without them, build the target cortex-m33-nodsp."
#endif

#if __has_attribute(no_stack_protector)
#define TK_NO_STACK_PROTECTOR __attribute__((no_stack_protector))
#else
#define TK_NO_STACK_PROTECTOR
#endif

#if __has_attribute(no_profile_instrument_function)
#define TK_NO_PROFILING __attribute__((no_instrument_function, no_profile_instrument_function))
#else
#define TK_NO_PROFILING __attribute__((no_instrument_function))
#endif

#define TK_ASSEMBLY __attribute__((naked, noinline)) TK_NO_STACK_PROTECTOR TK_NO_PROFILING
#define TK_IN_REGISTER __attribute__((unused))

#endif
