package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"frazil/testenv/cloud"
)

// hour is what following the database costs in an hour.
type hour struct {
	name    string
	cpu     time.Duration
	peakRSS int64
	usage   map[cloud.Request]cloud.Usage
	changed float64 // bytes of rows
}

func hourOf(name string, spent cost, usage map[cloud.Request]cloud.Usage, changed int64) hour {
	scale := 1 / spent.wall.Hours()
	for kind, used := range usage {
		usage[kind] = cloud.Usage{}.Plus(used, scale)
	}
	return hour{name, time.Duration(float64(spent.cpu) * scale), spent.peakRSS, usage, float64(changed) * scale}
}

// with returns Flink's hour with a round of Spark's.
func (h hour) with(round sparkRound) hour {
	h.name, h.usage = h.name+" and Spark", maps.Clone(h.usage)
	h.cpu += round.cpu
	h.peakRSS += round.peakRSS
	for kind, used := range round.usage {
		h.usage[kind] = h.usage[kind].Plus(used, 1)
	}
	return h
}

// dollars returns AWS's list price of a request in US East.
func dollars(operation string) float64 {
	switch {
	case strings.HasPrefix(operation, "glue:"):
		return 1.0 / 1e6
	case operation == "s3:GetObject", operation == "s3:HeadObject":
		return 0.0004 / 1000
	case strings.HasPrefix(operation, "s3:DeleteObject"), operation == "s3:AbortMultipartUpload":
		return 0
	}
	return 0.005 / 1000
}

func monthly(kind cloud.Request, used cloud.Usage) float64 {
	const hoursInMonth = 730
	return float64(used.Requests) * hoursInMonth * dollars(kind.Operation)
}

// report prints frazil's requests, and everyone's totals.
func (b *databaseBench) report(hours []hour) {
	own := hours[0]
	kinds := newReport("request", "object", "an hour", "MB sent an hour", "$ a month")
	for _, kind := range slices.SortedFunc(maps.Keys(own.usage), func(x, y cloud.Request) int {
		return cmp.Or(cmp.Compare(x.Operation, y.Operation), cmp.Compare(x.Object, y.Object))
	}) {
		used := own.usage[kind]
		kinds.row("%s\t%s\t%d\t%d\t%.2f", kind.Operation, kind.Object, used.Requests, used.Sent/1e6, monthly(kind, used))
	}
	kinds.print()
	fmt.Println()

	// A process that falls behind leaves commits out, which would flatter it. So they are shown.
	totals := newReport("", "commits a table and interval", "CPU s an hour", "times frazil's", "peak MiB",
		"requests an hour", "bytes written a byte of change", "$ a month")
	for _, h := range hours {
		var requests, written int64
		var bill float64
		for kind, used := range h.usage {
			requests, bill = requests+used.Requests, bill+monthly(kind, used)
			if kind.Object != "" {
				written += used.Sent
			}
		}
		commits := float64(h.usage[cloud.Request{Operation: "glue:UpdateTable"}].Requests)
		totals.row("%s\t%.2f\t%.0f\t%.1f\t%d\t%d\t%.1f\t%.0f", h.name, commits*commitInterval.Hours()/float64(b.tables),
			h.cpu.Seconds(), h.cpu.Seconds()/own.cpu.Seconds(), h.peakRSS>>20, requests, float64(written)/h.changed, bill)
	}
	totals.print()
}
