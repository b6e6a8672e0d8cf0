#include "postgres.h"

#include "module.h"

void
pg_bayes_init_estimates(void)
{
}
