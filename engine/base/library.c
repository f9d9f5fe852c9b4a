#include "base/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

static bool explain(const struct library *library, struct error *err) {
  if (library->package[0] == '\0') {
    return error_set(err, ERROR_OUTSIDE, "cannot load the library for %s: %s", library->purpose,
                     dlerror());
  }
  return error_set(err, ERROR_OUTSIDE, "cannot load the library for %s (the package %s): %s",
                   library->purpose, library->package, dlerror());
}

static bool fill_table(const struct library *library, struct error *err) {
  /* Once it has set itself up, a TLS library does not survive being unloaded. */
  void *handle = dlopen(library->soname, RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
  if (handle == NULL) return explain(library, err);
  for (size_t i = 0; library->names[i] != NULL; i++) {
    void *function = dlsym(handle, library->names[i]);
    if (function == NULL) return explain(library, err);
    memcpy((char *)library->table + i * sizeof function, &function, sizeof function);
  }
  return true;
}

bool library_load(struct library *library, struct error *err) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  if (library->is_loaded) return true;
  pthread_mutex_lock(&mutex);
  bool is_loaded = library->is_loaded || fill_table(library, err);
  library->is_loaded = is_loaded;
  pthread_mutex_unlock(&mutex);
  return is_loaded;
}
