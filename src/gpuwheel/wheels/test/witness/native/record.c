/* The record is a text file that all processes of a test append to. A line is a kernel's name, or "!" and a problem.
 * A line is written as soon as it is known, so a process may end in any way.
 */
#define _GNU_SOURCE
#include "record.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define UNNAMED_KERNEL "!a kernel was launched whose name the driver does not tell\n"
#define UNREADABLE_GRAPH "!a CUDA graph was launched whose nodes the driver does not list\n"
#define CONDITIONAL_GRAPH "!a CUDA graph with a conditional node was launched, and only the GPU knows what that ran\n"

typedef struct Entry {
  Handle handle;
  char* lines; /* What a launch of the handle adds to the record. Null if that is not known. */
  bool is_recorded;
  struct Entry* next;
} Entry;

enum { BUCKET_BITS = 14 };
static Entry* buckets[1 << BUCKET_BITS];
/* It is taken only after the driver has reported success, which it never does in the fork of a process that used it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char record_path[PATH_MAX];

void set_record_beside(const char* library) {
  const char* slash = strrchr(library, '/');
  if (slash) snprintf(record_path, sizeof record_path, "%.*s/record", (int)(slash - library), library);
}

/* Appends in one write, so that the lines of several processes do not mix. The file is opened each time, since a test
 * may close descriptors that it does not know. */
static bool append(const char* lines) {
  int callers_errno = errno;
  ssize_t length = strlen(lines), written = -1;
  int file = open(record_path, O_WRONLY | O_APPEND | O_CLOEXEC);
  if (file >= 0) {
    written = write(file, lines, length);
    close(file);
  }
  errno = callers_errno;
  return written == length;
}

void record_problem(const char* problem) {
  char line[512];
  snprintf(line, sizeof line, "!%s\n", problem);
  append(line);
}

/* Returns a handle's entry, which is made if need be. The caller holds the lock. */
static Entry* entry_of(Handle handle) {
  Entry** bucket = &buckets[(uintptr_t)handle * 0x9E3779B97F4A7C15u >> (64 - BUCKET_BITS)];
  for (Entry* entry = *bucket; entry; entry = entry->next) {
    if (entry->handle == handle) return entry;
  }
  Entry* entry = calloc(1, sizeof *entry);
  if (entry) {
    entry->handle = handle;
    entry->next = *bucket;
    *bucket = entry;
  }
  return entry;
}

/* Gives a handle its lines, and takes them over. The driver reuses the addresses of handles that were destroyed. */
static void set_lines(Handle handle, char* lines) {
  pthread_mutex_lock(&lock);
  Entry* entry = entry_of(handle);
  if (!entry || (lines && entry->lines && strcmp(lines, entry->lines) == 0)) {
    free(lines);
  } else {
    free(entry->lines);
    entry->lines = lines;
    entry->is_recorded = false;
  }
  pthread_mutex_unlock(&lock);
}

/* Returns a copy of a handle's lines, or null. */
static char* known_lines(Handle handle) {
  pthread_mutex_lock(&lock);
  Entry* entry = entry_of(handle);
  char* lines = entry && entry->lines ? strdup(entry->lines) : NULL;
  pthread_mutex_unlock(&lock);
  return lines;
}

static bool is_recorded(Handle handle) {
  pthread_mutex_lock(&lock);
  Entry* entry = entry_of(handle);
  bool answer = entry && entry->is_recorded;
  pthread_mutex_unlock(&lock);
  return answer;
}

static void record(Handle handle, const char* lines) {
  if (!append(lines)) return; /* The handle's next launch tries again. */
  pthread_mutex_lock(&lock);
  Entry* entry = entry_of(handle);
  if (entry) entry->is_recorded = true;
  pthread_mutex_unlock(&lock);
}

static char* line_of(const char* name) {
  char* line;
  return asprintf(&line, "%s\n", name) < 0 ? NULL : line;
}

/* Returns the line for a function or a kernel, or null. The launch functions take either kind of handle. */
static char* line_of_function(Handle function) {
  char* line = known_lines(function);
  if (line) return line;
  const char* name = NULL;
  if (driver.function_name && driver.function_name(&name, function) == SUCCESS && name) return line_of(name);
  if (driver.kernel_name && driver.kernel_name(&name, function) == SUCCESS && name) return line_of(name);
  return NULL;
}

void note_name(Handle function, const char* name) { set_lines(function, line_of(name)); }

void note_alias(Handle function, Handle kernel) { set_lines(function, known_lines(kernel)); }

void forget(Handle function) { set_lines(function, NULL); }

static void list_graph(Handle graph, FILE* lines);

/* Lists the kernels of one node, and says whether the driver described it. */
static bool list_node(Handle node, FILE* lines) {
  int type;
  if (driver.node_type(node, &type) != SUCCESS) return false;
  if (type == KERNEL_NODE) {
    KernelNode parameters = {0};
    if (!driver.kernel_node || driver.kernel_node(node, &parameters) != SUCCESS) return false;
    Handle function = parameters.function ? parameters.function : parameters.kernel;
    if (is_recorded(function)) return true;
    char* line = line_of_function(function);
    fputs(line ? line : UNNAMED_KERNEL, lines);
    free(line);
  } else if (type == CHILD_GRAPH_NODE) {
    Handle child;
    if (driver.child_graph(node, &child) != SUCCESS) return false;
    list_graph(child, lines);
  } else if (type == CONDITIONAL_NODE) {
    fputs(CONDITIONAL_GRAPH, lines);
  }
  return true;
}

static void list_graph(Handle graph, FILE* lines) {
  size_t count = 0;
  if (driver.graph_nodes(graph, NULL, &count) == SUCCESS && count == 0) return;
  Handle* nodes = calloc(count, sizeof *nodes);
  if (nodes && driver.graph_nodes(graph, nodes, &count) == SUCCESS) {
    for (size_t index = 0; index < count; index++) {
      if (!list_node(nodes[index], lines)) fputs(UNREADABLE_GRAPH, lines);
    }
  } else {
    fputs(UNREADABLE_GRAPH, lines);
  }
  free(nodes);
}

/* Lists a graph's kernels now, since the graph may be destroyed before its executable form is launched. */
void note_graph(Handle executable, Handle graph) {
  char* text = NULL;
  size_t size;
  FILE* lines = open_memstream(&text, &size);
  if (lines) {
    list_graph(graph, lines);
    fclose(lines);
  }
  set_lines(executable, text);
}

/* A launch into a stream that is being captured only adds a node to a graph. */
static bool is_captured(Handle stream) {
  int capture_status = 0;
  return driver.is_capturing(stream, &capture_status) == SUCCESS && capture_status != 0;
}

void note_kernel_launch(Handle function, Handle stream) {
  if (is_recorded(function) || is_captured(stream)) return;
  char* line = line_of_function(function);
  record(function, line ? line : UNNAMED_KERNEL);
  free(line);
}

void note_graph_launch(Handle executable, Handle stream) {
  if (is_recorded(executable) || is_captured(stream)) return;
  char* lines = known_lines(executable);
  record(executable, lines ? lines : UNREADABLE_GRAPH);
  free(lines);
}
