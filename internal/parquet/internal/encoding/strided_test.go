package encoding

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"frazil/internal/parquet/internal/format"
)

var fastestZstd = Compression{Codec: format.Zstd}

// requireRoundTrip has the library read what follows a prefix.
func requireRoundTrip(t *testing.T, raw []byte, prefix string, frame []byte) {
	require.Equal(t, prefix, string(frame[:len(prefix)]))
	back := make([]byte, len(raw))
	require.NoError(t, Decompress(format.Zstd, back, frame[len(prefix):]))
	require.True(t, string(raw) == string(back))
}

func TestStridedFramesAreZstd(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	readDirectly := 0
	for stride := minStride - 1; stride <= maxStride+1; stride++ {
		for _, run := range []int{0, minMatch - 1, minMatch, 1 + random.IntN(stride), stride - 1, stride} {
			count := minStridedValues + random.IntN(1<<random.IntN(9))
			from, symbols := random.IntN(stride-run+1), 2<<random.IntN(8)
			raw := make([]byte, stride*count)
			for i := range raw {
				if raw[i] = byte(i % stride % 5); i%stride < from || i%stride >= from+run {
					raw[i] = byte(random.IntN(symbols))
				}
			}
			frame, ok := appendStrided([]byte("levels"), raw, count)
			if ok {
				requireRoundTrip(t, raw, "levels", frame)
				if requireSameReading(t, frame[len("levels"):], len(raw), count) {
					readDirectly++
				}
			} else {
				require.Equal(t, "levels", string(frame))
				require.GreaterOrEqual(t, symbols, 128, "only noise does not shrink: stride %d, run %d", stride, run)
			}
		}
	}
	require.Greater(t, readDirectly, 500)
}

// requireSameReading reports whether readStrided takes a frame, and requires that it then agrees with the library.
func requireSameReading(t *testing.T, frame []byte, size, count int) bool {
	direct, library := make([]byte, size), make([]byte, size)
	if !readStrided(direct, frame, count) {
		return false
	}
	require.NoError(t, Decompress(format.Zstd, library, frame))
	require.True(t, string(library) == string(direct))
	return true
}

func FuzzReadStrided(f *testing.F) {
	for _, page := range samplePages[:2] {
		raw, count := fillPage(page.value)
		size := len(raw) / count * minStridedValues
		frame, _ := appendStrided(nil, raw[:size], minStridedValues)
		f.Add(frame, uint16(size), uint16(minStridedValues))
	}
	f.Fuzz(func(t *testing.T, frame []byte, size, count uint16) {
		requireSameReading(t, frame, int(size), int(count))
	})
}

func FuzzStrided(f *testing.F) {
	f.Add([]byte("0123456789"), []byte{1, 2, 3}, uint16(300))
	f.Fuzz(func(t *testing.T, value, changes []byte, count uint16) {
		var raw []byte
		for i := 0; i < int(count) && len(raw) <= maxBlockSize; i++ {
			if raw = append(raw, value...); i < len(changes) && len(value) > 0 {
				raw[len(raw)-1-int(changes[i])%len(value)]++
			}
		}
		if frame, ok := appendStrided(nil, raw, int(count)); ok {
			requireRoundTrip(t, raw, "", frame)
		}
	})
}

// samplePages are full pages of some kinds of column, and whether strided frames suit them.
var samplePages = []struct {
	name    string
	strided bool
	value   func(dst []byte, random *rand.Rand) []byte
}{
	{"times", true, func(dst []byte, random *rand.Rand) []byte {
		return binary.LittleEndian.AppendUint64(dst, 1_772_323_200_000_000+random.Uint64N(86_400_000_000))
	}},
	{"ids", true, func(dst []byte, random *rand.Rand) []byte {
		return AppendByteArray(dst, fmt.Appendf(nil, "order-%016x", random.Uint64()))
	}},
	{"repeats", false, func(dst []byte, random *rand.Rand) []byte {
		return AppendByteArray(dst, fmt.Appendf(nil, "%016x", random.Uint64N(50)*0x9e3779b97f4a7c15))
	}},
}

func fillPage(value func([]byte, *rand.Rand) []byte) (raw []byte, count int) {
	for random := rand.New(rand.NewPCG(1, 2)); len(raw) < 64<<10; count++ {
		raw = value(raw, random)
	}
	return raw, count
}

func TestTrialsChooseTheFrameAsAColumnChanges(t *testing.T) {
	c := PageCompressor{Compression: fastestZstd}
	for _, page := range append(samplePages, samplePages...) {
		raw, count := fillPage(page.value)
		var frame []byte
		for range pagesPerTrial {
			var err error
			frame, err = c.AppendValues([]byte("levels"), raw, count)
			require.NoError(t, err)
			requireRoundTrip(t, raw, "levels", frame)
		}
		searched, err := c.Append([]byte("levels"), raw)
		require.NoError(t, err)
		require.Equal(t, page.strided, c.strided, page.name)
		require.LessOrEqual(t, len(frame), len(searched), page.name)
	}
}

func TestAColumnThatTurnsSmallOrRegularLeavesStridedFrames(t *testing.T) {
	times, timeCount := fillPage(samplePages[0].value)
	repeats, repeatCount := fillPage(samplePages[2].value)
	n := 0
	runs, runCount := fillPage(func(dst []byte, _ *rand.Rand) []byte {
		n++
		return binary.LittleEndian.AppendUint64(dst, uint64(n/512%4))
	})
	for name, page := range map[string]struct {
		raw   []byte
		count int
	}{"too small for a trial": {repeats[:len(repeats)/repeatCount*500], 500}, "long runs": {runs, runCount}} {
		c := PageCompressor{Compression: fastestZstd}
		frame, err := c.AppendValues(nil, times, timeCount)
		require.NoError(t, err)
		require.True(t, c.strided)
		for range pagesPerTrial {
			frame, err = c.AppendValues(frame[:0], page.raw, page.count)
			require.NoError(t, err)
		}
		searched, err := c.Append(nil, page.raw)
		require.NoError(t, err)
		require.Equal(t, searched, frame, name)
	}
}

func TestAPageOfOneByteTakesAFew(t *testing.T) {
	raw := make([]byte, 64<<10)
	frame, ok := appendStrided(nil, raw, len(raw)/8)
	require.True(t, ok)
	requireRoundTrip(t, raw, "", frame)
	require.Less(t, len(frame), 50)
}

func BenchmarkDecompress(b *testing.B) {
	for _, page := range samplePages[:2] {
		raw, count := fillPage(page.value)
		frame, _ := appendStrided(nil, raw, count)
		for name, count := range map[string]int{"library": 0, "strided": count} {
			b.Run(page.name+"/"+name, func(b *testing.B) {
				b.SetBytes(int64(len(raw)))
				back := make([]byte, len(raw), len(raw)+32)
				for b.Loop() {
					require.NoError(b, DecompressValues(format.Zstd, back, frame, count))
				}
			})
		}
	}
}

func BenchmarkCompress(b *testing.B) {
	for _, page := range samplePages {
		raw, count := fillPage(page.value)
		for name, compress := range map[string]func(dst []byte) []byte{
			"library": func(dst []byte) []byte { dst, _ = fastestZstd.Append(dst, raw); return dst },
			"strided": func(dst []byte) []byte { dst, _ = appendStrided(dst, raw, count); return dst },
		} {
			b.Run(page.name+"/"+name, func(b *testing.B) {
				var frame []byte
				b.SetBytes(int64(len(raw)))
				for b.Loop() {
					frame = compress(frame[:0])
				}
				b.ReportMetric(float64(len(frame))/float64(count), "stored-B/value")
			})
		}
	}
}
