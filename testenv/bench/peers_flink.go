package main

import (
	"context"
	"embed"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"

	"frazil/testenv/stack"
	"frazil/testenv/tools"
)

//go:embed Flink*.java
var flinkSources embed.FS

// flink is a real Flink cluster in one process, which runs one job at a time.
type flink struct {
	*stack.Process
	url string
}

// flinkJob upserts the events of `orders` that were produced since a time, and ends.
type flinkJob struct {
	Brokers     string `json:"brokers"`
	Topic       string `json:"topic"`
	Since       int64  `json:"since"`
	Warehouse   string `json:"warehouse"`
	Table       string `json:"table"`
	Interval    int64  `json:"interval"`
	Parallelism int    `json:"parallelism"`
	AvroSchema  string `json:"avroSchema,omitempty"`
}

// startFlink starts a cluster, perhaps with the jars in some more folders.
func (r *rig) startFlink(ctx context.Context, jvm []string, moreJars ...string) (*flink, error) {
	folder, err := r.emptyFolder("flink")
	if err != nil {
		return nil, err
	}
	jars, err := tools.Install(ctx, "flink")
	if err != nil {
		return nil, err
	}
	classPath := folder
	for _, jars := range append([]string{jars}, moreJars...) {
		classPath += ":" + filepath.Join(jars, "*")
	}
	// Flink loads a job's classes by name, so they cannot be run from source.
	if err := os.CopyFS(folder, flinkSources); err != nil {
		return nil, err
	}
	source := filepath.Join(folder, "FlinkServer.java")
	if output, err := exec.CommandContext(ctx, "javac", "-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", classPath, source).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("compile %s: %w\n%s", source, err, output)
	}
	addr, err := stack.FreeAddress()
	if err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(addr)
	args := append(jvm, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Djava.io.tmpdir="+folder,
		"--add-opens=java.base/java.util=ALL-UNNAMED", "--add-opens=java.base/java.nio=ALL-UNNAMED",
		"-cp", classPath, "FlinkServer", port)
	f := &flink{url: "http://" + addr}
	f.Process, err = stack.Start(ctx, folder, exec.Command("java", args...), func(ctx context.Context) error { return f.call(ctx, "/", nil) })
	return f, err
}

// run returns what a job cost, from its first running task to its last commit.
func (f *flink) run(ctx context.Context, job flinkJob) (cost, error) {
	if err := os.MkdirAll(job.Warehouse, 0o777); err != nil {
		return cost{}, err
	}
	err := f.call(ctx, "/start", job)
	var spent cost
	if err == nil {
		spent, err = measureProcess(f.PID(), func() error { return f.call(ctx, "/await", nil) })
	}
	if err != nil {
		return spent, fmt.Errorf("%w\n%s", err, f.Log())
	}
	return spent, nil
}

func (f *flink) call(ctx context.Context, path string, body any) error {
	status, answer, err := stack.Call(ctx, http.MethodPost, f.url+path, body)
	if err == nil && status != http.StatusOK {
		err = fmt.Errorf("%s of Flink: %s", path, answer)
	}
	return err
}
