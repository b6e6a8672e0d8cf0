/* Questions for the SQL function that estimates. docs/planner.md describes their format. */
#ifndef PG_BAYES_ESTIMATOR_H
#define PG_BAYES_ESTIMATOR_H

#include "nodes/pathnodes.h"

extern char *pg_bayes_estimator;

extern List *pg_bayes_modelled_tables(void);

/* Each gives a negative number where there is no estimate. */
extern double pg_bayes_ask_scan(int64 planning, int member, PlannerInfo *root, RelOptInfo *rel,
								List **used);
extern double pg_bayes_ask_join(int64 planning, const char *members, const char *equalities);

#endif
