package lake

// editedProperty, with a sink's name appended, says that rows have been deleted by other means than its records. It
// is a property so that it outlives the snapshots.
const editedProperty = "frazil.edited."

// IsEdited reports whether reading a sink's records again could bring back rows that were deleted on purpose.
func IsEdited(head *Head, sink string) bool { return head.properties[editedProperty+sink] != "" }

// EditedProperties returns the properties that make IsEdited true for all of a table's sinks. A change that deletes
// rows needs none: Commit adds them for the sinks whose checkpoints it leaves alone.
func EditedProperties(head *Head) (map[string]string, error) {
	all, err := head.offsets()
	return all.editedBy(&Change{}), err
}

func (o offsets) editedBy(change *Change) map[string]string {
	properties := map[string]string{}
	for _, sink := range o.sinks() {
		if _, own := change.Checkpoints[sink]; !own {
			properties[editedProperty+sink] = "true"
		}
	}
	return properties
}
