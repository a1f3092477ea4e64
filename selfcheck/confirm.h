/* A self-check as the capture and the kernel's counters saw it. This decodes guest bytes. */
#pragma once

#include "report/report_worker_main.h"

/* TASK_CONFIRM: prints results as in result_table.h, with the guest's own "claim". */
analysis_task confirm_run;
extern const struct confined_program confirm_program;
