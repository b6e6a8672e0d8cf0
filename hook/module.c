/* The module that a database preloads. It does nothing until one of its settings is on. */
#include "postgres.h"

#include "fmgr.h"

#include "module.h"

PG_MODULE_MAGIC;

/* A digest of the sources and the server, by which the installer knows a stale file. */
PGDLLEXPORT const char pg_bayes_build[] = PG_BAYES_BUILD;

PGDLLEXPORT void _PG_init(void);

/* The prefix is not reserved, since Python reads pg_bayes.max_error and others as placeholders. */
void
_PG_init(void)
{
	pg_bayes_init_estimates();
	pg_bayes_init_approximate();
}
