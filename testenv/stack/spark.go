package stack

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"frazil/testenv/tools"
)

//go:embed SparkServer.java
var sparkServer []byte

// SparkOptions configures a Spark session.
type SparkOptions struct {
	// Warehouse is a folder whose embedded catalog Spark opens for reading and writing, as `frazil`.
	Warehouse string
	// Conf adds to Spark's settings, which give it one core and UTC.
	Conf map[string]string
	// Jars is added to the class path.
	Jars string
	// JVM is nil for a quick start.
	JVM []string
}

// Spark is a real Spark session with Iceberg. Driver and executor are one process.
type Spark struct {
	*Process
	url string
}

// StartSpark starts a session with its files in folder.
func StartSpark(ctx context.Context, folder string, options SparkOptions) (*Spark, error) {
	jars, err := tools.Install(ctx, "spark")
	if err != nil {
		return nil, err
	}
	source := filepath.Join(folder, "SparkServer.java")
	if err := os.WriteFile(source, sparkServer, 0o666); err != nil {
		return nil, err
	}
	addr, err := FreeAddress()
	if err != nil {
		return nil, err
	}
	conf := map[string]string{
		"spark.master":                 "local[1]",
		"spark.driver.host":            "127.0.0.1",
		"spark.ui.enabled":             "false",
		"spark.log.level":              "WARN",
		"spark.local.dir":              folder,
		"spark.sql.session.timeZone":   "UTC",
		"spark.sql.shuffle.partitions": "1",
		"spark.sql.extensions":         "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",

		"spark.sql.datetime.java8API.enabled": "true",

		"spark.sql.catalog.frazil":               "org.apache.iceberg.spark.SparkCatalog",
		"spark.sql.catalog.frazil.type":          "jdbc",
		"spark.sql.catalog.frazil.uri":           "jdbc:sqlite:" + filepath.Join(options.Warehouse, "catalog.db") + "?busy_timeout=30000",
		"spark.sql.catalog.frazil.warehouse":     "file://" + options.Warehouse,
		"spark.sql.catalog.frazil.cache-enabled": "false",
	}
	maps.Copy(conf, options.Conf)
	args := slices.Clone(options.JVM)
	if args == nil {
		args = slices.Clone(quickStart)
	}
	for name, value := range conf {
		args = append(args, "-D"+name+"="+value)
	}
	// Spark's own launcher opens these too.
	for _, name := range []string{"java.lang", "java.lang.invoke", "java.net", "java.nio", "java.util", "sun.nio.ch", "sun.util.calendar"} {
		args = append(args, "--add-opens=java.base/"+name+"=ALL-UNNAMED")
	}
	_, port, _ := net.SplitHostPort(addr)
	classPath := strings.TrimSuffix(filepath.Join(jars, "*")+":"+options.Jars, ":")
	command := exec.Command("java", append(args, "-Dio.netty.tryReflectionSetAccessible=true", "-cp", classPath, source, port)...)
	command.Env = []string{"SPARK_LOCAL_IP=127.0.0.1"}
	s := &Spark{url: "http://" + addr}
	s.Process, err = Start(ctx, folder, command, func(ctx context.Context) error {
		_, err := s.SQL(ctx, "SET spark.master")
		return err
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// SQL runs one statement and returns its rows as Spark spells them in JSON, with json.Number for numbers.
func (s *Spark) SQL(ctx context.Context, statement string) ([]map[string]any, error) {
	status, answer, err := Call(ctx, http.MethodPost, s.url, statement)
	if err != nil {
		return nil, err
	}
	if status != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", statement, answer)
	}
	var rows []map[string]any
	decoder := json.NewDecoder(bytes.NewReader(answer))
	decoder.UseNumber()
	err = decoder.Decode(&rows)
	return rows, err
}
