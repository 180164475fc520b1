//! The typed indexes of scale-up.

use crate::index::index_type;

index_type! {
    /// A position in the context's `template_nodes`: one node group in one zone.
    TemplateId
}

index_type! {
    /// A position in a packing problem's pod equivalence groups, which are sorted in the order of placement.
    PodGroupId
}

index_type! {
    /// A position in the item types of one cutting-stock search.
    ItemTypeId
}

index_type! {
    /// A position in the bin types of one cutting-stock search.
    BinTypeId
}
