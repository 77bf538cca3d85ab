package indexer

import (
	"context"
	"math"
	"slices"

	"frazil/indexer/internal/shard"
	"frazil/internal/human"
	"frazil/internal/lake"
)

// route is a way to a query's rows: an index, and the keys to find in it. A route without keys scans.
type route struct {
	ix    *index
	terms shard.Terms
}

func newRoute(ix *index, keys [][]byte) route { return route{ix, shard.NewTerms(ix.key.kind, keys...)} }

func (r route) scans() bool { return r.terms.Len() == 0 }

func (r route) findCoverage(ctx context.Context, s *search, manifests []*manifest) (*coverage, error) {
	if !r.scans() {
		return r.ix.findCoverage(ctx, s.view, manifests, s.period)
	}
	plan := &coverage{view: s.view, ix: r.ix, period: s.period}
	return plan, plan.findUncovered(ctx, manifests)
}

// index hedges its reads: a lookup waits for the slowest of many.
func (s *search) index(k key) *index {
	ix := s.x.index(s.view.head, k)
	ix.hedger = &s.x.hedger
	return ix
}

// chooseRoute takes the whole primary key if the query gives it, or else the index that leads to
// the fewest rows.
func (s *search) chooseRoute(ctx context.Context) (route, error) {
	head := s.view.head
	primary := primaryKey(head)
	var routes []route
	if prefixes, columns := s.prefixes(primary.fields); columns > 0 {
		routes = append(routes, newRoute(s.index(primary), prefixes))
		if columns == len(primary.fields) {
			return routes[0], nil
		}
	}
	routes, err := s.addSecondaryRoutes(ctx, routes)
	switch unindexed := secondaryKey(s.fields[0]); {
	case err != nil:
		return route{}, err
	case len(routes) > 0:
		return s.cheapest(ctx, routes)
	case s.query.Scan:
		return route{ix: s.index(unindexed)}, nil
	default:
		return route{}, queryErrorf("column %s of table %s is not indexed; "+
			"index it with '%s', or ask for a scan (--scan, or _scan=true over HTTP)",
			unindexed.describe(s.schema), head.Table().Name(), indexCommand(head, unindexed))
	}
}

// addSecondaryRoutes also finds the columns that were indexed without telling the table.
func (s *search) addSecondaryRoutes(ctx context.Context, routes []route) ([]route, error) {
	declared := lake.IndexOf(s.view.head).Fields()
	anyKnown := len(routes) > 0 || slices.ContainsFunc(s.fields, func(field int) bool {
		return slices.Contains(declared, field)
	})
	found := make([]route, len(s.fields))
	err := inParallel(ctx, s.fields, func(ctx context.Context, i, field int) error {
		ix := s.index(secondaryKey(field))
		entries, err := ix.listing(ctx)
		if err == nil && len(entries) == 0 && !anyKnown && !ix.fresh {
			err = ix.refresh(ctx)
			entries = ix.known()
		}
		if len(entries) > 0 || slices.Contains(declared, field) {
			found[i] = newRoute(ix, s.values[field].list())
		}
		return err
	})
	return append(routes, slices.DeleteFunc(found, func(r route) bool { return r.ix == nil })...), err
}

// cheapest compares routes by their first entries in each shard, which are not read again.
func (s *search) cheapest(ctx context.Context, routes []route) (route, error) {
	if len(routes) == 1 {
		return routes[0], nil
	}
	const rowsPerFetch, unread = 1000, 1 << 20 // a row fetched costs as much as so many scanned
	costs := make([]int64, len(routes))
	err := inParallel(ctx, routes, func(ctx context.Context, i int, r route) error {
		return retryOnShardFailure(func() error {
			plan, err := r.findCoverage(ctx, s, s.view.within(s.period))
			if err != nil {
				return err
			}
			begun, err := s.begin(ctx, r, plan)
			costs[i] = 0
			if len(plan.deferred) > 0 {
				costs[i] = math.MaxInt64 / 2
			}
			for _, f := range plan.uncovered {
				costs[i] += rowsPerFetch + f.Count()
			}
			for _, p := range begun {
				costs[i] += rowsPerFetch * int64(len(p.rows))
				if !p.done() {
					costs[i] += rowsPerFetch * unread
				}
			}
			return err
		})
	})
	return routes[slices.Index(costs, slices.Min(costs))], err
}

// indexCommand returns the command that indexes a key, fit to paste into a shell.
func indexCommand(head *lake.Head, k key) string {
	command := "frazil index " + human.ShellWord(head.Table().Name())
	if k.kind == shard.Hashed {
		command += " --index " + human.ShellWord(k.describe(head.Schema()))
	}
	return command
}
