package deflate_test

import (
	"bytes"
	"compress/gzip"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"frazil/internal/lake/internal/deflate"
)

func TestPiecesMakeOneMemberInAnyOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var texts [][]byte
	var pieces []deflate.Piece
	for _, size := range []int{0, 1, 100, 32 << 10, 32<<10 + 1, 200_000} {
		for _, letters := range []int{1, 16, 256} {
			text := make([]byte, size)
			for i := range text {
				text[i] = byte(random.IntN(letters))
			}
			texts, pieces = append(texts, text), append(pieces, deflate.NewPiece(text))
		}
	}
	for round := range 100 {
		var want []byte
		var chosen []deflate.Piece
		for range round % 6 {
			at := random.IntN(len(texts))
			want, chosen = append(want, texts[at]...), append(chosen, pieces[at])
		}
		file := bytes.NewReader(deflate.Gzip(chosen...))
		reader, err := gzip.NewReader(file)
		require.NoError(t, err)
		reader.Multistream(false)
		got, err := io.ReadAll(reader)
		require.NoError(t, err)
		require.True(t, bytes.Equal(want, got))
		require.Zero(t, file.Len())
	}
}
