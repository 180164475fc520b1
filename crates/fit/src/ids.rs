//! Typed indexes into the simulation's tables.

/// They hold a `u32`, which keeps the tables that are indexed by node small.
macro_rules! index_types {
    ($($(#[$doc:meta])+ $visibility:vis $name:ident;)*) => {$(
        $(#[$doc])+
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $visibility struct $name(u32);

        impl $name {
            #[inline]
            pub(crate) fn at(index: usize) -> Self {
                Self(index as u32)
            }

            #[inline]
            $visibility fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

index_types! {
    /// A node of the simulation. Ids count up from zero, and a rollback frees those added since its checkpoint.
    pub NodeId;
    /// A pod that has been prepared for placing.
    pub PodId;
    /// Shared by nodes that no selector or toleration can tell apart, so that those filters run once for all of them.
    pub NodeClassId;
    /// One distinct combination of node selector, node affinity and tolerations.
    pub(crate) ConstraintsId;
    /// One distinct list of preferred node affinity terms.
    pub(crate) NodeTermsId;
    /// The pods that have one namespace and one set of labels.
    pub(crate) LabelGroupId;
    /// A topology key.
    pub(crate) KeyId;
    /// The set of nodes that a spread constraint counts.
    pub(crate) ScopeId;
}
