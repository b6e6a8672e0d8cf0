/*
 * pg_bayes.approximate: answer a client's aggregate query from the models.
 *
 * The query keeps its normal plan, under one more node. Each time that node starts, it asks Python
 * for rows, and runs the plan if there are none. So nothing that can change is decided in planning,
 * and the executor has checked the role's privileges as for any query.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "commands/explain.h"
#if PG_VERSION_NUM >= 180000
#include "commands/explain_format.h"
#endif
#include "commands/prepare.h"
#include "executor/executor.h"
#include "funcapi.h"
#include "jit/jit.h"
#include "miscadmin.h"
#include "nodes/extensible.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/planner.h"
#include "parser/parse_coerce.h"
#include "parser/parse_func.h"
#include "tcop/pquery.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/float.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

#include "estimator.h"
#include "module.h"

/* What a query holds, at any depth. */
typedef struct Survey
{
	bool		aggregates;
	List	   *tables;
} Survey;

typedef struct Approximation
{
	CustomScanState scan;
	const char *note;			/* the answer's bound, or why there is no answer */
	bool		answered;
	Datum	   *cells;			/* the answer's texts, row after row */
	bool	   *nulls;
	int			count;
	int			next;
	AttInMetadata *inputs;
} Approximation;

static bool approximate = false;
static planner_hook_type next_planner;
static ProcessUtility_hook_type next_utility;

/* While a utility statement runs: the text of the query that it may approximate, or else "". */
static const char *utility_query;

/* The only utility statements that hand a query's rows or plan to the client. */
static const char *
query_of(Node *statement, const char *sql)
{
	if (IsA(statement, ExplainStmt))
	{
		Query	   *query = castNode(Query, ((ExplainStmt *) statement)->query);

		return query->utilityStmt ? query_of(query->utilityStmt, sql) : sql;
	}
	if (IsA(statement, ExecuteStmt))
	{
		PreparedStatement *found = FetchPreparedStatement(((ExecuteStmt *) statement)->name, false);

		return found ? pstrdup(found->plansource->query_string) : "";
	}
	return "";
}

static void
run_utility(PlannedStmt *statement, const char *sql, bool read_only, ProcessUtilityContext context,
			ParamListInfo parameters, QueryEnvironment *environment, DestReceiver *receiver,
			QueryCompletion *completion)
{
	const char *outer = utility_query;

	utility_query = approximate && context == PROCESS_UTILITY_TOPLEVEL ?
		query_of(statement->utilityStmt, sql) : "";
	PG_TRY();
	{
		(next_utility ? next_utility : standard_ProcessUtility)
			(statement, sql, read_only, context, parameters, environment, receiver, completion);
	}
	PG_FINALLY();
	{
		utility_query = outer;
	}
	PG_END_TRY();
}

/*
 * Whether a query is the client's own: a function's has another text. Counting the executor's
 * nesting would miss deferred triggers, and functions that run while a statement is parsed or bound.
 */
static bool
from_client(const char *sql)
{
	const char *own = utility_query ? utility_query : debug_query_string;

	return approximate && sql && own && own[0] && strcmp(sql, own) == 0;
}

/* True if the query writes or locks, or has what would not print once rewritten: policies, recursion. */
static bool
unfit(Node *node, Survey *survey)
{
	if (node && IsA(node, RangeTblEntry))
	{
		RangeTblEntry *entry = (RangeTblEntry *) node;

		if (entry->rtekind == RTE_RELATION && entry->relkind != RELKIND_VIEW)
			survey->tables = lappend_oid(survey->tables, entry->relid);
		return entry->securityQuals != NIL;
	}
	if (node && IsA(node, Query))
	{
		Query	   *query = (Query *) node;

		survey->aggregates |= query->hasAggs;
		return query->commandType != CMD_SELECT || query->rowMarks || query->hasRecursive ||
			query_tree_walker(query, unfit, survey, QTW_EXAMINE_RTES_BEFORE);
	}
	return expression_tree_walker(node, unfit, survey);
}

/* Python gives values as JSON, whose arrays and objects no input function reads. */
static bool
has_scalar_columns(Query *query)
{
	ListCell   *cell;

	foreach(cell, query->targetList)
	{
		Oid			type = getBaseType(exprType((Node *) lfirst_node(TargetEntry, cell)->expr));

		if (type == JSONOID || type == JSONBOID || type_is_rowtype(type) ||
			TypeCategory(type) == TYPCATEGORY_ARRAY)
			return false;
	}
	return ExecCleanTargetListLength(query->targetList) > 0;
}

/* An expanded view prints as a subquery, which then needs the view's name and columns' names. */
static void
name_subquery(RangeTblEntry *entry)
{
	ListCell   *column;
	ListCell   *name;

	if (!entry->alias)
		entry->alias = makeAlias(entry->eref->aliasname, NIL);
	forboth(column, entry->subquery->targetList, name, entry->eref->colnames)
		lfirst_node(TargetEntry, column)->resname = strVal(lfirst(name));
}

/* A copy of a query that prints as SQL by itself, with constants for its parameters. */
static Node *
printable(Node *node, ParamListInfo parameters)
{
	if (node && IsA(node, Param) && ((Param *) node)->paramkind == PARAM_EXTERN && parameters &&
		!parameters->paramFetch && ((Param *) node)->paramid <= parameters->numParams)
	{
		Param	   *parameter = (Param *) node;
		ParamExternData *given = &parameters->params[parameter->paramid - 1];
		int16		length;
		bool		by_value;

		get_typlenbyval(given->ptype, &length, &by_value);
		return (Node *) makeConst(given->ptype, parameter->paramtypmod, parameter->paramcollid,
								  length, given->value, given->isnull, by_value);
	}
	if (node && IsA(node, Query))
	{
		Query	   *query = query_tree_mutator((Query *) node, printable, parameters, 0);
		ListCell   *cell;

		foreach(cell, query->rtable)
			if (lfirst_node(RangeTblEntry, cell)->rtekind == RTE_SUBQUERY)
				name_subquery(lfirst(cell));
		return (Node *) query;
	}
	return expression_tree_mutator(node, printable, parameters);
}

/* Why Python need not be asked, if so. */
static const char *
obstacle(EState *state, List *tables)
{
	List	   *unmodelled;

	/* A cached plan may also run for a function, or for CREATE TABLE AS EXECUTE. */
	if (!from_client(state->es_sourceText) ||
		!(utility_query || (ActivePortal && ActivePortal->status == PORTAL_DEFINED)))
		return "this is not a client's own SELECT";
	unmodelled = list_difference_oid(tables, pg_bayes_modelled_tables());
	if (unmodelled)
		return psprintf("table %s has no model", get_rel_name(linitial_oid(unmodelled)));
	if (extra_float_digits < 1 || DateStyle != USE_ISO_DATES)
		return "constants may not print exactly under this DateStyle or extra_float_digits";
	return NULL;
}

static void
ask(Approximation *self, Query *query, EState *state, bool explaining)
{
	Oid			types[] = {TEXTOID, BOOLOID};
	List	   *name = list_make2(makeString("bayes"), makeString("approximate"));
	Oid			function = LookupFuncName(name, 2, types, true);
	char	   *sql;
	HeapTupleHeader reply;
	Datum		value;
	bool		null;

	self->note = "the extension is older than this module";
	if (!OidIsValid(function))
		return;
	/* Printed now, its names mean what they meant to the plan, whatever has been created since. */
	sql = pg_get_querydef((Query *) printable(copyObjectImpl(query), state->es_param_list_info), false);
	reply = DatumGetHeapTupleHeader(OidFunctionCall2Coll(function, DEFAULT_COLLATION_OID,
														 CStringGetTextDatum(sql),
														 BoolGetDatum(explaining)));
	value = GetAttributeByName(reply, "note", &null);
	self->note = null ? "" : TextDatumGetCString(value);
	value = GetAttributeByName(reply, "cells", &null);
	self->answered = !null;
	if (self->answered)
		deconstruct_array(DatumGetArrayTypeP(value), TEXTOID, -1, false, TYPALIGN_INT,
						  &self->cells, &self->nulls, &self->count);
}

/* Python is asked here because parallel mode, in which it could not run, has not yet begun. */
static void
begin_scan(CustomScanState *node, EState *state, int flags)
{
	Approximation *self = (Approximation *) node;
	CustomScan *plan = (CustomScan *) node->ss.ps.plan;

	self->inputs = TupleDescGetAttInMetadata(ExecCleanTypeFromTL(plan->custom_scan_tlist));
	self->note = obstacle(state, lsecond(plan->custom_private));
	if (!self->note)
		ask(self, linitial(plan->custom_private), state, utility_query && ActivePortal &&
			ActivePortal->commandTag == CMDTAG_EXPLAIN);
	if (self->answered)
		state->es_jit_flags = PGJIT_NONE;	/* for a plan that will not run */
	outerPlanState(node) = ExecInitNode(outerPlan(plan), state, flags);
}

static TupleTableSlot *
next_row(CustomScanState *node)
{
	Approximation *self = (Approximation *) node;
	TupleTableSlot *slot = node->ss.ss_ScanTupleSlot;
	AttInMetadata *inputs = self->inputs;
	MemoryContext outer;

	if (!self->answered)
		return ExecProcNode(outerPlanState(node));
	CHECK_FOR_INTERRUPTS();
	ExecClearTuple(slot);
	if (self->next + inputs->tupdesc->natts > self->count)
		return slot;
	ResetExprContext(node->ss.ps.ps_ExprContext);
	outer = MemoryContextSwitchTo(node->ss.ps.ps_ExprContext->ecxt_per_tuple_memory);
	/* Columns that only served for sorting come last, and stay NULL. */
	memset(slot->tts_isnull, true, slot->tts_tupleDescriptor->natts);
	for (int n = 0; n < inputs->tupdesc->natts; n++, self->next++)
	{
		char	   *cell = self->nulls[self->next] ? NULL : TextDatumGetCString(self->cells[self->next]);

		slot->tts_isnull[n] = !cell;
		slot->tts_values[n] = InputFunctionCall(&inputs->attinfuncs[n], cell,
												inputs->attioparams[n], inputs->atttypmods[n]);
	}
	MemoryContextSwitchTo(outer);
	return ExecStoreVirtualTuple(slot);
}

static void
rescan(CustomScanState *node)
{
	((Approximation *) node)->next = 0;
	ExecReScan(outerPlanState(node));
}

static void
end_scan(CustomScanState *node)
{
	ExecEndNode(outerPlanState(node));
}

static void
explain_scan(CustomScanState *node, List *ancestors, ExplainState *output)
{
	Approximation *self = (Approximation *) node;

	ExplainPropertyText("Source", self->answered ? "model" : "exact", output);
	ExplainPropertyText(self->answered ? "Error Bound" : "Reason", self->note, output);
}

static const CustomExecMethods exec_methods = {
	.CustomName = "pg_bayes",
	.BeginCustomScan = begin_scan,
	.ExecCustomScan = next_row,
	.EndCustomScan = end_scan,
	.ReScanCustomScan = rescan,
	.ExplainCustomScan = explain_scan,
};

static Node *
create_state(CustomScan *plan)
{
	CustomScanState *node = (CustomScanState *) newNode(sizeof(Approximation), T_CustomScanState);

	node->methods = &exec_methods;
	return (Node *) node;
}

static const CustomScanMethods scan_methods = {"pg_bayes", create_state};

/* A target list that passes on another's columns, with their names, types and origins. */
static List *
passed_on(List *targets, int source)
{
	List	   *passed = NIL;
	ListCell   *cell;

	foreach(cell, targets)
	{
		TargetEntry *target = flatCopyTargetEntry(lfirst(cell));

		target->expr = (Expr *) makeVarFromTargetEntry(source, target);
		passed = lappend(passed, target);
	}
	return passed;
}

static PlannedStmt *
plan_query(Query *query, const char *sql, int options, ParamListInfo parameters)
{
	Survey		survey = {false, NIL};
	Query	   *original = NULL;
	PlannedStmt *planned;

	if (from_client(sql) && query->querySource == QSRC_ORIGINAL && !unfit((Node *) query, &survey) &&
		survey.aggregates && survey.tables && has_scalar_columns(query))
		original = copyObjectImpl(query);	/* the planner scribbles on its own */
	planned = (next_planner ? next_planner : standard_planner) (query, sql, options, parameters);
	if (original)
	{
		CustomScan *node = makeNode(CustomScan);
		Plan	   *plan = &node->scan.plan;
		Plan	   *exact = planned->planTree;

		node->methods = &scan_methods;
		node->custom_private = list_make2(original, survey.tables);
		node->custom_scan_tlist = passed_on(exact->targetlist, OUTER_VAR);
		plan->targetlist = passed_on(exact->targetlist, INDEX_VAR);
		plan->lefttree = exact;
		plan->startup_cost = exact->startup_cost;
		plan->total_cost = exact->total_cost;
		plan->plan_rows = exact->plan_rows;
		plan->plan_width = exact->plan_width;
		planned->planTree = plan;
	}
	return planned;
}

/* Plans that were cached while the setting was off lack the node. */
static void
assign_approximate(bool value, void *extra)
{
	if (value != approximate)
		ResetPlanCache();
}

void
pg_bayes_init_approximate(void)
{
	DefineCustomBoolVariable("pg_bayes.approximate",
							 "Answers aggregate queries from models, within pg_bayes.max_error.",
							 NULL, &approximate, false, PGC_USERSET, GUC_EXPLAIN,
							 NULL, assign_approximate, NULL);
	RegisterCustomScanMethods(&scan_methods);
	next_planner = planner_hook;
	planner_hook = plan_query;
	next_utility = ProcessUtility_hook;
	ProcessUtility_hook = run_utility;
}
