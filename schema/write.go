package schema

import (
	"errors"
	"fmt"

	"frazil/schema/internal/tape"
	"frazil/schema/internal/vector"
)

var (
	errNoColumn = errors.New("the table has no such column")
	errRequired = errors.New("the column is required, and the record has no value for it")
)

func (p *binding) refuse(err error) error {
	return &BadRecordError{Stage: StageRow, Column: p.at.table, Err: err}
}

// write adds one value to a vector. After a failure the vector must be truncated.
func (b *Batch) write(p *binding, v tape.Value) error {
	node, to := &v[0], p.to
	switch {
	case node.Kind == tape.Null:
		return p.writeNull()
	case p.takesText(node):
		to.AppendText(node.Text)
	case p.takesInt(node):
		to.AppendInt(node.Int * p.factor)
	case node.Kind == tape.String && p.readsUTC && p.appendUTC(node.Text):
	case p.readsUnscaled && p.appendUnscaled(node):
	case node.Kind == tape.Object && to.Kind == vector.Struct:
		return b.writeStruct(p, v)
	case node.Kind == tape.List && to.Kind == vector.List:
		to.Begin()
		for item := range v.Children() {
			if err := b.write(p.parts[0], item); err != nil {
				return err
			}
		}
	case node.Kind >= tape.List && to.Kind == vector.Map:
		return b.writeMap(p, v)
	case node.Kind >= tape.List && to.Kind != vector.String && p.from == nil && !b.mapping.hasContent(p.at, v, b.event):
		return p.writeNull() // as when PHP writes [] for an empty object
	default:
		if err := b.writeSingle(p, v); err != nil {
			return p.refuse(err)
		}
	}
	return nil
}

func (p *binding) writeNull() error {
	if p.to.Field.Required {
		return p.refuse(errRequired)
	}
	p.to.AppendNull()
	return nil
}

func (b *Batch) writeSingle(p *binding, v tape.Value) error {
	s, to := &b.scalar, p.to
	from := b.event.typeOf(tape.Datum{Type: p.from, Value: v})
	isTimeCount := from != nil && from.Logical >= tape.Date && v.Kind() == tape.Int
	if isTimeCount && (to.Kind == vector.Int || to.Kind == vector.Long) {
		from = nil // a column of integers takes a time's count as it was sent
	}
	if p.prunes && v.Kind() >= tape.List && b.event.shapeOf(tape.Datum{Type: from, Value: v}) != 0 {
		v = b.prune(p.at, v, b.mapping.keeps)
	}
	if err := s.Read(from, v); err != nil {
		return err
	}
	if err := b.event.rules.convert(b, p, from, s); err != nil {
		return err
	}
	if to.Field.Required && !to.Has(to.Len()-1) {
		return errRequired
	}
	return nil
}

func (b *Batch) writeMap(p *binding, v tape.Value) (err error) {
	if p.prunes {
		v = b.prune(p.at, v, func(at columnPath) bool { return !b.mapping.excludes(at) })
	}
	p.to.Begin()
	wellFormed := eachEntry(tape.Datum{Value: v}, func(key, value tape.Datum) bool {
		err = b.write(p.parts[0], key.Value)
		if err == nil {
			err = b.write(p.parts[1], value.Value)
		}
		return err == nil
	})
	if !wellFormed {
		return p.refuse(errors.New("a map must be an object or a list of pairs"))
	}
	return err
}

func (b *Batch) writeStruct(p *binding, v tape.Value) error {
	row := p.to.Len()
	if err := b.writeMembers(p, v, row); err != nil {
		return err
	}
	return p.finishStruct(row)
}

// finishStruct gives the fields that got no value their write-default or a null, and adds the struct.
func (p *binding) finishStruct(row int) error {
	for _, field := range p.to.Children {
		if field.Len() > row {
			continue
		}
		switch {
		case field.HasDefault():
			field.AppendDefault()
		case field.Field.Required:
			return badColumn(joinPath(p.at.table, field.Field.Name), "%w", errRequired)
		default:
			field.AppendNull()
		}
	}
	p.to.Begin()
	return nil
}

// writeMembers writes an object's members to the fields of a struct.
func (b *Batch) writeMembers(p *binding, object tape.Value, row int) error {
	seekPlaceholders := p.to == b.root && b.event.seeksPlaceholders(len(b.key) > 0)
	m := &p.start
	for rest := object.Descendants(); len(rest) > 0; {
		var v tape.Value
		v, rest = rest.CutFirst()
		if next := m.next; next != nil && next.name == v.Name() { // as follow would, without the call
			m = next
		} else {
			m = b.findMember(p, m, v.Name())
		}
		switch {
		case m.ignored:
			continue
		case m.to == nil:
			grows := !b.mapping.Frozen && (!b.onlyBefore || b.mapping.Mirrors(b.event))
			if grows && b.mapping.needsColumn(p.at, v, b.event) {
				return badColumn(joinPath(p.at.table, m.name), "%w", errNoColumn)
			}
			continue
		case m.to.to.Len() > row:
			if err := m.writtenTwice(object, v); err != nil {
				return err
			}
			m.to.to.Truncate(row)
		}
		switch node, to := &v[0], m.to.to; {
		case node.Kind == tape.Null && !to.HasDefault(): // finishStruct adds it
		case seekPlaceholders && b.placeholder.mayBe(node) && b.placeholder.matches(v):
			b.markUnavailable(m)
		case m.to.takesText(node): // as write would, without the call
			to.AppendText(node.Text)
		case m.to.takesInt(node):
			to.AppendInt(node.Int * m.to.factor)
		default:
			if err := b.write(m.to, v); err != nil && !b.writeSplit(m, v, row) {
				return err
			}
		}
	}
	return nil
}

// writtenTwice allows a name that an object repeats, where JSON lets the last
// value count, and refuses two names that lead to one column.
func (m *memberPlan) writtenTwice(object, v tape.Value) error {
	if first := object.Member(m.name); &first[0] != &v[0] {
		return nil
	}
	return m.to.refuse(fmt.Errorf("%q and another member both lead to it; %s", m.name, renameHint))
}

// writeSplit tries the columns for values that the member's own cannot hold.
func (b *Batch) writeSplit(m *memberPlan, v tape.Value, row int) bool {
	m.to.to.Truncate(row)
	for _, s := range m.splits {
		if s.to.to.Len() > row {
			continue
		}
		if b.write(s.to, v) == nil {
			return !m.to.to.HasDefault() || m.to.writeNull() == nil
		}
		s.to.to.Truncate(row)
	}
	return false
}
