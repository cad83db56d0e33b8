/* Keeps track of what each handle would launch, and writes that to the record at the handle's first launch. */
#pragma once
#include "driver.h"

void set_record_beside(const char* library);
void record_problem(const char* problem);

void note_name(Handle function, const char* name);
void note_alias(Handle function, Handle kernel);
void note_graph(Handle executable, Handle graph);
void forget(Handle function);

void note_kernel_launch(Handle function, Handle stream);
void note_graph_launch(Handle executable, Handle stream);
