//! Running totals that are kept field by field.

/// Gives a struct of counts the method `replaced`. Every field must be named.
macro_rules! running_total {
    ($name:ident: $($field:ident),*) => {
        impl $name {
            /// The total, once one of its parts has changed from `old` to `new`.
            pub fn replaced(self, old: Self, new: Self) -> Self {
                Self { $($field: self.$field + new.$field - old.$field),* }
            }
        }
    };
}
pub(crate) use running_total;
