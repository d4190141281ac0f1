/* Leaves the calling process able to compute, and to use the descriptors that it has or is sent. */
#pragma once

int sandbox_enter(void);

/* A helper's main(). It refuses to be run by hand. */
int helper_main(int argc, int (*serve)(void));
