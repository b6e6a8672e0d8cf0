/*
 * Plans with the estimator's row counts in place of PostgreSQL's.
 *
 * No hook comes between a relation's size and its paths. So the hooks that follow the paths set
 * the size, discard the paths, and have them made again.
 */
#include "postgres.h"

#include <float.h>

#include "access/xact.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/planner.h"
#include "parser/parsetree.h"
#include "utils/guc.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "estimator.h"
#include "module.h"

typedef struct ScanRows
{
	int			member;			/* what the estimator knows it by, or 0 */
	Selectivity rest;			/* of the clauses that the estimator did not use */
	double		factor;			/* its rows over PostgreSQL's, or 0 if they were left alone */
} ScanRows;

typedef struct JoinRows
{
	Relids		relids;
	double		rows;			/* negative if there is no estimate */
} JoinRows;

/* What is known of one query or subquery. */
typedef struct Level
{
	PlannerInfo *root;
	ScanRows   *scans;			/* by range table index */
	int			size;			/* of that array */
	HTAB	   *joins;
} Level;

typedef struct Planning
{
	int64		number;
	MemoryContext context;		/* the genetic optimizer works in shorter-lived ones */
	List	   *modelled;
	List	   *levels;
	int			members;
	enum
	{
		NATIVE,
		IF_SCAN_IS_COSTLY,
		ESTIMATING
	}			mode;
} Planning;

static bool enabled;
static bool notices;
static double min_cost;

static Planning *planning;

static planner_hook_type next_planner;
static set_rel_pathlist_hook_type next_scan_hook;
static set_join_pathlist_hook_type next_join_hook;

static void
announce(PlannerInfo *root, RelOptInfo *rel, double rows)
{
	StringInfoData names;
	int			index = -1;

	/* In a function with its owner's rights, the counts are not the client's to see. */
	if (!notices || InLocalUserIdChange())
		return;
	initStringInfo(&names);
	while ((index = bms_next_member(rel->relids, index)) >= 0)
		appendStringInfo(&names, "%s%s", names.len ? ", " : "",
						 planner_rt_fetch(index, root)->eref->aliasname);
	ereport(NOTICE, errmsg("pg_bayes: %s of %s: rows=%.0f in place of %.0f",
						   IS_JOIN_REL(rel) ? "join" : "scan", names.data, rows, rel->rows));
}

static Index
parent_of(PlannerInfo *root, Index index)
{
	AppendRelInfo *link = root->append_rel_array ? root->append_rel_array[index] : NULL;

	return link ? link->parent_relid : 0;
}

/* Whether PostgreSQL makes the paths of this relation as rebuild_scan() does, or from children. */
static bool
is_ordinary(RelOptInfo *rel, RangeTblEntry *rte)
{
	ListCell   *cell;

	if (!IS_SIMPLE_REL(rel) || rte->rtekind != RTE_RELATION || rte->tablesample
		|| rte->relkind == RELKIND_FOREIGN_TABLE || IS_DUMMY_REL(rel))
		return false;
	foreach(cell, rel->baserestrictinfo)
		if (IsA(lfirst_node(RestrictInfo, cell)->clause, CurrentOfExpr))
			return false;
	return true;
}

static void
estimate_scan(PlannerInfo *root, RelOptInfo *rel, ScanRows *scan)
{
	int			member = ++planning->members;
	List	   *used;
	double		rows = pg_bayes_ask_scan(planning->number, member, root, rel, &used);

	/* Another role must not be shown this plan, nor be left with it. */
	root->glob->dependsOnRole = true;
	if (rows < 0)
		return;
	scan->member = member;
	scan->rest = clauselist_selectivity(root, list_difference_ptr(rel->baserestrictinfo, used),
										0, JOIN_INNER, NULL);
	if (!used)
		return;
	rows = clamp_row_est(rows * scan->rest);
	announce(root, rel, rows);
	for (Index above = parent_of(root, rel->relid); above; above = parent_of(root, above))
	{
		RelOptInfo *parent = root->simple_rel_array[above];

		parent->rows = clamp_row_est(parent->rows + rows - rel->rows);
	}
	scan->factor = rows / clamp_row_est(rel->rows);
	rel->rows = rows;
}

/* All at once, since the cost of a parameterized path depends on the other tables' rows. */
static void
estimate_scans(PlannerInfo *root, ScanRows *scans, int size)
{
	/* A parent comes before its children. */
	for (int index = 1; index < size; index++)
	{
		RelOptInfo *rel = root->simple_rel_array[index];
		RangeTblEntry *rte = root->simple_rte_array[index];
		double		inherited = scans[parent_of(root, index)].factor;

		if (!rel || !is_ordinary(rel, rte))
			continue;
		if (inherited)
		{
			scans[index].factor = inherited;
			rel->rows = clamp_row_est(rel->rows * inherited);
		}
		/* A model covers a table's children too, so it does not describe ONLY the table. */
		else if (list_member_oid(planning->modelled, rte->relid)
				 && (rte->inh || !has_subclass(rte->relid)))
			estimate_scan(root, rel, &scans[index]);
	}
}

/* Another extension may add relations later, by expand_planner_arrays(). Nothing is known of those. */
static ScanRows
scan_at(Level *level, Index index)
{
	return index < (Index) level->size ? level->scans[index] : (ScanRows) {0};
}

static Level *
level_of(PlannerInfo *root)
{
	ListCell   *cell;
	Level	   *level;
	MemoryContext previous;
	HASHCTL		joins = {
		.keysize = sizeof(Relids), .entrysize = sizeof(JoinRows),
		.hash = bitmap_hash, .match = bitmap_match, .hcxt = planning->context
	};

	foreach(cell, planning->levels)
		if (((Level *) lfirst(cell))->root == root)
			return lfirst(cell);
	previous = MemoryContextSwitchTo(planning->context);
	level = palloc(sizeof(Level));
	level->root = root;
	level->size = root->simple_rel_array_size;
	level->scans = palloc0(level->size * sizeof(ScanRows));
	level->joins = hash_create("pg_bayes joins", 32, &joins,
							   HASH_ELEM | HASH_FUNCTION | HASH_COMPARE | HASH_CONTEXT);
	planning->levels = lappend(planning->levels, level);
	estimate_scans(root, level->scans, level->size);
	MemoryContextSwitchTo(previous);
	return level;
}

/* As set_plain_rel_pathlist() does, which is not exported. */
static void
rebuild_scan(PlannerInfo *root, RelOptInfo *rel)
{
	ListCell   *cell;

	foreach(cell, rel->ppilist)
	{
		ParamPathInfo *parameterized = lfirst_node(ParamPathInfo, cell);

		parameterized->ppi_rows = clamp_row_est(rel->rows * clauselist_selectivity(
			root, parameterized->ppi_clauses, rel->relid, JOIN_INNER, NULL));
	}
	rel->pathlist = rel->partial_pathlist = NIL;
	add_path(rel, create_seqscan_path(root, rel, rel->lateral_relids, 0));
	if (rel->consider_parallel && !rel->lateral_relids)
	{
		int			workers = compute_parallel_worker(rel, rel->pages, -1,
													  max_parallel_workers_per_gather);

		if (workers > 0)
			add_partial_path(rel, create_seqscan_path(root, rel, NULL, workers));
	}
	create_index_paths(root, rel);
	create_tidscan_paths(root, rel);
}

static void
scan_hook(PlannerInfo *root, RelOptInfo *rel, Index index, RangeTblEntry *rte)
{
	/* Paths are kept in order of cost. */
	if (planning && planning->mode == IF_SCAN_IS_COSTLY && rel->pathlist
		&& ((Path *) linitial(rel->pathlist))->total_cost >= min_cost)
	{
		planning->modelled = pg_bayes_modelled_tables();
		planning->mode = list_member_oid(planning->modelled, rte->relid) ? ESTIMATING : NATIVE;
	}
	if (planning && planning->mode == ESTIMATING && scan_at(level_of(root), index).factor && !rte->inh)
		rebuild_scan(root, rel);
	if (next_scan_hook)
		next_scan_hook(root, rel, index, rte);
}

/* Adds a JSON pair for each two of these tables that the class makes equal. False if it cannot. */
static bool
describe_equalities(Level *level, Relids relids, EquivalenceClass *class, StringInfo equalities)
{
	char	   *first = NULL;
	Relids		seen = NULL;
	int			expressions = 0;
	ListCell   *cell;

	/* With a constant, each scan is restricted to it and nothing is left for the join. */
	if (class->ec_has_const || bms_membership(bms_intersect(class->ec_relids, relids)) != BMS_MULTIPLE)
		return true;
	foreach(cell, class->ec_members)
	{
		EquivalenceMember *member = lfirst(cell);
		Expr	   *expr = member->em_expr;
		Var		   *var;
		StringInfoData side;

		if (member->em_is_child || !bms_is_subset(member->em_relids, relids))
			continue;
		while (IsA(expr, RelabelType))
			expr = ((RelabelType *) expr)->arg;
		var = (Var *) expr;
		if (!IsA(expr, Var) || var->varattno <= 0)
			expressions++;
		else if (!bms_is_member(var->varno, seen))
		{
			seen = bms_add_member(seen, var->varno);
			initStringInfo(&side);
			appendStringInfo(&side, "[%d,", scan_at(level, var->varno).member);
			escape_json(&side, get_attname(planner_rt_fetch(var->varno, level->root)->relid,
										   var->varattno, false));
			if (first)
				appendStringInfo(equalities, "%s[%s],%s]]", equalities->len ? "," : "", first, side.data);
			else
				first = side.data;
		}
	}
	return !class->ec_broken && (!expressions || expressions + bms_num_members(seen) == 1);
}

/* PostgreSQL's estimators want the two sides of a join, and any split of the clause's tables does. */
static Selectivity
join_clause_selectivity(PlannerInfo *root, RestrictInfo *clause)
{
	SpecialJoinInfo *sides = makeNode(SpecialJoinInfo);
	Relids		all = clause->required_relids;
	Relids		left = clause->can_join ? clause->left_relids : bms_make_singleton(bms_next_member(all, -1));

	sides->jointype = JOIN_INNER;
	sides->min_lefthand = sides->syn_lefthand = left;
	sides->min_righthand = sides->syn_righthand = bms_difference(all, left);
	return clause_selectivity(root, (Node *) clause, 0, JOIN_INNER, sides);
}

/* Negative unless this is an inner join of scans that the estimator knows. */
static double
estimate_join(Level *level, Relids relids)
{
	PlannerInfo *root = level->root;
	StringInfoData members;
	StringInfoData equalities;
	List	   *others = NIL;
	Selectivity rest = 1;
	double		rows;
	ListCell   *cell;
	int			index = -1;

	foreach(cell, root->join_info_list)
	{
		Relids		inner = lfirst_node(SpecialJoinInfo, cell)->syn_righthand;

		if (bms_overlap(relids, inner) && !bms_is_subset(relids, inner))
			return -1;
	}
	initStringInfo(&members);
	while ((index = bms_next_member(relids, index)) >= 0)
	{
		if (!scan_at(level, index).member)
			return -1;
		appendStringInfo(&members, "%s%d", members.len ? "," : "", scan_at(level, index).member);
		rest *= scan_at(level, index).rest;
		foreach(cell, root->simple_rel_array[index]->joininfo)
			if (bms_is_subset(lfirst_node(RestrictInfo, cell)->required_relids, relids))
				others = list_append_unique_ptr(others, lfirst(cell));
	}
	initStringInfo(&equalities);
	foreach(cell, root->eq_classes)
		if (!describe_equalities(level, relids, lfirst(cell), &equalities))
			return -1;
	if (!equalities.len || (rows = pg_bayes_ask_join(planning->number, members.data, equalities.data)) < 0)
		return -1;
	foreach(cell, others)
		rest *= join_clause_selectivity(root, lfirst(cell));
	return rows * rest;
}

static void
join_hook(PlannerInfo *root, RelOptInfo *rel, RelOptInfo *outer, RelOptInfo *inner,
		  JoinType type, JoinPathExtraData *extra)
{
	if (planning && planning->mode == ESTIMATING && type == JOIN_INNER
		&& rel->reloptkind == RELOPT_JOINREL && !IS_DUMMY_REL(rel))
	{
		Level	   *level = level_of(root);
		JoinRows   *join = hash_search(level->joins, &rel->relids, HASH_FIND, NULL);
		ListCell   *cell;

		if (!join)
		{
			double		rows = estimate_join(level, rel->relids);
			MemoryContext previous = MemoryContextSwitchTo(planning->context);
			Relids		key = bms_copy(rel->relids);

			MemoryContextSwitchTo(previous);
			join = hash_search(level->joins, &key, HASH_ENTER, NULL);
			join->rows = rows < 0 ? rows : clamp_row_est(rows);
			if (rows >= 0)
				announce(root, rel, join->rows);
		}
		if (join->rows >= 0 && join->rows != rel->rows)
		{
			foreach(cell, rel->ppilist)
			{
				ParamPathInfo *parameterized = lfirst_node(ParamPathInfo, cell);

				parameterized->ppi_rows = clamp_row_est(parameterized->ppi_rows * join->rows / rel->rows);
			}
			rel->rows = join->rows;
			rel->pathlist = rel->partial_pathlist = NIL;
			/* This comes back here, finds the rows as they should be, and calls the next hook. */
			add_paths_to_joinrel(root, rel, outer, inner, type, extra->sjinfo, extra->restrictlist);
			return;
		}
	}
	if (next_join_hook)
		next_join_hook(root, rel, outer, inner, type, extra);
}

/* Whether the cost of a query's one scan says if the query is cheap. */
static bool
is_one_scan(Query *query)
{
	RangeTblEntry *rte = list_length(query->rtable) == 1 ? linitial(query->rtable) : NULL;

	return rte && rte->rtekind == RTE_RELATION && !query->hasSubLinks && !query->cteList
		&& !query->limitCount && !has_subclass(rte->relid);
}

static bool
is_worth_replanning(PlannedStmt *native)
{
	ListCell   *cell;

	if (native->planTree->total_cost < min_cost)
		return false;
	planning->modelled = pg_bayes_modelled_tables();
	foreach(cell, native->relationOids)
		if (list_member_oid(planning->modelled, lfirst_oid(cell)))
			return true;
	return false;
}

/* Only PostgreSQL's own plan tells whether a join is cheap, so a costly one is planned twice. */
static PlannedStmt *
plan_query(Query *query, const char *text, int options, ParamListInfo parameters)
{
	static int64 plannings;
	planner_hook_type plan = next_planner ? next_planner : standard_planner;
	Planning   *outer = planning;
	Planning	own = {.context = CurrentMemoryContext, .mode = NATIVE};
	PlannedStmt *volatile result = NULL;

	if (!enabled && !outer)
		return plan(query, text, options, parameters);
	own.number = ++plannings;
	planning = &own;
	PG_TRY();
	{
		/* The estimator's own queries come here too, and it needs a subtransaction and a snapshot. */
		if (outer || IsInParallelMode() || !ActiveSnapshotSet())
			own.mode = NATIVE;
		else if (is_one_scan(query))
			own.mode = IF_SCAN_IS_COSTLY;
		else
		{
			result = plan(copyObject(query), text, options, parameters);
			if (is_worth_replanning(result))
				own.mode = ESTIMATING;
		}
		if (!result || own.mode == ESTIMATING)
			result = plan(query, text, options, parameters);
	}
	PG_FINALLY();
	{
		planning = outer;
	}
	PG_END_TRY();
	return result;
}

void
pg_bayes_init_estimates(void)
{
	DefineCustomBoolVariable("pg_bayes.planner", "Plans with the row counts of models.",
							 NULL, &enabled, false, PGC_USERSET, GUC_EXPLAIN, NULL, NULL, NULL);
	DefineCustomBoolVariable("pg_bayes.planner_notices", "Reports each estimate that is replaced.",
							 NULL, &notices, false, PGC_USERSET, 0, NULL, NULL, NULL);
	DefineCustomRealVariable("pg_bayes.planner_min_cost", "Keeps any plan that costs less than this.",
							 NULL, &min_cost, 100, 0, DBL_MAX, PGC_USERSET, GUC_EXPLAIN, NULL, NULL, NULL);
	DefineCustomStringVariable("pg_bayes.estimator", "Names the function that gives row counts.",
							   NULL, &pg_bayes_estimator, "bayes.plan_rows", PGC_SUSET, 0, NULL, NULL, NULL);
	next_planner = planner_hook;
	planner_hook = plan_query;
	next_scan_hook = set_rel_pathlist_hook;
	set_rel_pathlist_hook = scan_hook;
	next_join_hook = set_join_pathlist_hook;
	set_join_pathlist_hook = join_hook;
}
