/* Puts the planner's questions to the estimator, in such a way that only a cancel gets out. */
#include "postgres.h"

#include <math.h>

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "commands/extension.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_func.h"
#include "parser/parsetree.h"
#include "storage/lmgr.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/resowner.h"
#include "utils/ruleutils.h"
#include "utils/varlena.h"

#include "estimator.h"

typedef struct Question
{
	int64		planning;
	StringInfoData request;
	PlannerInfo *root;
	RelOptInfo *scan;			/* whose clauses are yet to be added to the request, or NULL */
	List	   *clauses;		/* those sent, and then those used */
} Question;

char	   *pg_bayes_estimator;

/* Reads bayes.models directly: that needs no privileges and no planning, and never waits. */
List *
pg_bayes_modelled_tables(void)
{
	List	   *tables = NIL;
	Oid			schema = get_namespace_oid("bayes", true);
	Oid			models = OidIsValid(schema) ? get_relname_relid("models", schema) : InvalidOid;
	AttrNumber	column;

	/* Without the extension, anybody may have made a schema of that name. */
	if (!OidIsValid(models) || creating_extension || !OidIsValid(get_extension_oid("pg_bayes", true))
		|| !ConditionalLockRelationOid(models, AccessShareLock))
		return NIL;
	column = get_attnum(models, "relation");
	if (get_rel_relkind(models) == RELKIND_RELATION && get_atttype(models, column) == REGCLASSOID)
	{
		Relation	table = table_open(models, NoLock);
		SysScanDesc scan = systable_beginscan(table, InvalidOid, false, NULL, 0, NULL);
		HeapTuple	row;
		bool		isnull;

		while (HeapTupleIsValid(row = systable_getnext(scan)))
		{
			Datum		relation = heap_getattr(row, column, RelationGetDescr(table), &isnull);

			if (!isnull)
				tables = lappend_oid(tables, DatumGetObjectId(relation));
		}
		systable_endscan(scan);
		table_close(table, NoLock);
	}
	UnlockRelationOid(models, AccessShareLock);
	return tables;
}

/* Makes a clause's columns those of a query's only table. True if more than they decide it. */
static bool
detach_clause(Node *node, void *rel)
{
	if (node == NULL)
		return false;
	if (IsA(node, Var))
	{
		Var		   *var = (Var *) node;

		if (var->varno != ((RelOptInfo *) rel)->relid || var->varlevelsup || var->varattno <= 0)
			return true;
		var->varno = var->varnosyn = 1;
		var->varattnosyn = var->varattno;
		return false;
	}
	if (IsA(node, Param) || IsA(node, SubPlan) || IsA(node, AlternativeSubPlan)
		|| IsA(node, PlaceHolderVar))
		return true;
	return expression_tree_walker(node, detach_clause, rel);
}

static void
describe_clauses(Question *question)
{
	RelOptInfo *rel = question->scan;
	List	   *context = deparse_context_for("t", planner_rt_fetch(rel->relid, question->root)->relid);
	ListCell   *cell;

	foreach(cell, rel->baserestrictinfo)
	{
		RestrictInfo *restriction = lfirst_node(RestrictInfo, cell);
		Node	   *clause = (Node *) restriction->clause;

		if (restriction->pseudoconstant || contain_volatile_functions(clause))
			continue;
		/* As for PostgreSQL's own estimates, now() and bound parameters become constants. */
		clause = copyObject(estimate_expression_value(question->root, clause));
		if (detach_clause(clause, rel))
			continue;
		if (question->clauses)
			appendStringInfoChar(&question->request, ',');
		escape_json(&question->request, deparse_expression(clause, context, false, false));
		question->clauses = lappend(question->clauses, restriction);
	}
	appendStringInfoString(&question->request, "]}");
}

static double
call_estimator(Question *question)
{
	static const Oid arguments[] = {INT8OID, TEXTOID};
	List	   *name = textToQualifiedNameList(cstring_to_text(pg_bayes_estimator));
	Oid			function = LookupFuncName(name, lengthof(arguments), arguments, false);
	List	   *sent = list_copy(question->clauses);
	FmgrInfo	info;
	Datum		result;
	Datum	   *values;
	int			count;

	LOCAL_FCINFO(call, 2);

	if (get_func_rettype(function) != FLOAT8ARRAYOID || get_func_retset(function))
		elog(ERROR, "%s must return float8[]", pg_bayes_estimator);
	fmgr_info(function, &info);
	InitFunctionCallInfoData(*call, &info, 2, InvalidOid, NULL, NULL);
	call->args[0] = (NullableDatum) {Int64GetDatum(question->planning), false};
	call->args[1] = (NullableDatum) {CStringGetTextDatum(question->request.data), false};
	result = FunctionCallInvoke(call);
	if (call->isnull)
		return -1;
	deconstruct_array(DatumGetArrayTypeP(result), FLOAT8OID, sizeof(float8), FLOAT8PASSBYVAL,
					  TYPALIGN_DOUBLE, &values, NULL, &count);
	for (int i = 1; i < count; i++)
	{
		double		unused = DatumGetFloat8(values[i]);

		if (!(unused >= 0 && unused < list_length(sent)))
			elog(ERROR, "%s named a clause that it was not given", pg_bayes_estimator);
		question->clauses = list_delete_ptr(question->clauses, list_nth(sent, (int) unused));
	}
	return count > 0 && isfinite(DatumGetFloat8(values[0])) ? DatumGetFloat8(values[0]) : -1;
}

static double
ask(Question *question)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData  *volatile failure = NULL;
	volatile double rows = -1;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		if (question->scan)
			describe_clauses(question);
		/* With no filter, a table's model matters only to joins. */
		if (!question->scan || question->clauses
			|| bms_membership(question->root->all_baserels) == BMS_MULTIPLE)
			rows = call_estimator(question);
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		failure = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;
	if (!failure)
		return rows;
	/* A conflict with recovery cancels a statement with the second code. */
	if (failure->sqlerrcode == ERRCODE_QUERY_CANCELED
		|| failure->sqlerrcode == ERRCODE_T_R_SERIALIZATION_FAILURE)
		ReThrowError(failure);
	ereport(DEBUG1, errmsg("pg_bayes left an estimate as it was: %s", failure->message));
	return -1;
}

/* The rows of a table that meet the clauses in `used`, which are some of its restrictions. */
double
pg_bayes_ask_scan(int64 planning, int member, PlannerInfo *root, RelOptInfo *rel, List **used)
{
	Question	question = {.planning = planning, .root = root, .scan = rel};
	double		rows;

	initStringInfo(&question.request);
	appendStringInfo(&question.request, "{\"member\":%d,\"table\":%u,\"clauses\":[",
					 member, planner_rt_fetch(rel->relid, root)->relid);
	rows = ask(&question);
	*used = rows < 0 ? NIL : question.clauses;
	return rows;
}

/* The rows of an inner join of scans. The arguments are the items of JSON arrays. */
double
pg_bayes_ask_join(int64 planning, const char *members, const char *equalities)
{
	Question	question = {.planning = planning};

	initStringInfo(&question.request);
	appendStringInfo(&question.request, "{\"members\":[%s],\"equalities\":[%s]}", members, equalities);
	return ask(&question);
}
