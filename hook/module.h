/* The parts of the module. Each defines its settings and installs its hooks. */
#ifndef PG_BAYES_MODULE_H
#define PG_BAYES_MODULE_H

extern void pg_bayes_init_estimates(void);
extern void pg_bayes_init_approximate(void);

#endif
