#ifndef TF_ATTRIBUTES_H
#define TF_ATTRIBUTES_H

#define TF_UNUSED __attribute__((unused))
#if defined(_WIN32)
#define TF_EXPORT __declspec(dllexport)
#define TF_HIDDEN
#else
#define TF_EXPORT __attribute__((visibility("default")))
#define TF_HIDDEN __attribute__((visibility("hidden")))
#endif

#endif
