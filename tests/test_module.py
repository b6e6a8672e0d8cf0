"""The C module among things that are not ours: other extensions, compilers and servers."""

import psycopg
import pytest
from answers import train
from visits import SETUP, report, source

from pg_bayes.client import hook
from pg_bayes.client.connection import fetch_value, open_connection
from pg_bayes.client.install import extension_folder, install

# Adds relations while paths are being made, as TimescaleDB adds a table's chunks.
GROWING_MODULE = """
#include "postgres.h"
#include "fmgr.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
PG_MODULE_MAGIC;
static set_rel_pathlist_hook_type next;
static void scan(PlannerInfo *root, RelOptInfo *rel, Index index, RangeTblEntry *rte)
{
    int first = root->simple_rel_array_size, touched = 0;

    next(root, rel, index, rte);
    if (strcmp(rte->eref->aliasname, "chunked") != 0)
        return;
    expand_planner_arrays(root, 3000);
    for (int added = first; added < root->simple_rel_array_size; added++)
    {
        root->simple_rte_array[added] = rte;
        next(root, build_simple_rel(root, added, NULL), added, rte);
        touched += root->simple_rel_array[added]->pathlist != NIL;
        root->simple_rel_array[added] = NULL;
    }
    elog(NOTICE, "%d got paths", touched);
}
void _PG_init(void) { next = set_rel_pathlist_hook; set_rel_pathlist_hook = scan; }
"""


@pytest.fixture
def trained(db, dsn):
    hook.preload(db, extension_folder(db) / hook.MODULE_FILE)
    db.execute(f"{SETUP}; ANALYZE visits")
    report(db)
    train(dsn, "visits")
    return db


def test_relations_that_another_extension_adds_are_left_alone(trained, folder, monkeypatch):
    (folder / "growing.c").write_text(GROWING_MODULE)
    monkeypatch.setattr(hook, "source_folder", lambda _: folder)
    hook.build_module(trained, folder / "growing.so")
    trained.execute(f"LOAD '{folder}/growing.so'; SET pg_bayes.planner = on".encode())
    heard = []
    trained.add_notice_handler(lambda notice: heard.append(notice.message_primary))
    query = "SELECT * FROM visits chunked WHERE tenant = 't1' AND pages = 1"
    assert fetch_value(trained, f"EXPLAIN (FORMAT JSON) {query}")[0]["Plan"]["Plan Rows"] == 500
    assert heard == ["0 got paths"]


def test_a_compiler_that_defaults_to_c23_is_asked_for_c17(db, folder, monkeypatch):
    # Before GCC 13, the headers of PostgreSQL 15 compile even as C23, so this one stands in.
    (folder / "c17.h").write_text("#if __STDC_VERSION__ > 201710L\n#error C23\n#endif\n")
    monkeypatch.setenv("CC", f"cc -std=gnu2x -include {folder}/c17.h")
    hook.build_module(db, folder / hook.MODULE_FILE)
    assert hook.is_current(db, folder / hook.MODULE_FILE)


def test_postgresql_19_gets_the_functions_and_no_module(trained, dsn, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(psycopg.ConnectionInfo, "server_version", 190000)
        install(trained)
    assert "supports PostgreSQL 15 to 18, and this server is 19" in caplog.text
    with open_connection(dsn) as db:
        assert not hook.is_loaded(db)
        assert source(db) == "model"
