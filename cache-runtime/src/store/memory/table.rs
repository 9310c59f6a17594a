//! Lock-free tables that hold keys and typed values inline, one table per cached type.

use crate::clock::Timestamp;
use crate::key::{Key, KeyRef, Number};
use crate::store::Life;
use crate::value::{Answer, LocalValue, Object, ValueType};
use foldhash::fast::RandomState;
use once_cell::sync::OnceCell;
use papaya::{Guard, LocalGuard};
use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

/// All that is known of an entry besides its value.
pub(crate) struct Meta {
    pub(super) life: Life,
    pub(super) format: u64,
    pub(super) stamp: u32,
    pub(super) place: Place,
}

/// An entry's standing in the eviction queues.
pub(super) struct Place {
    /// Tells this entry's queue node from those of earlier entries with the same key.
    pub(super) id: u32,
    pub(super) weight: u32,
    pub(super) uses: AtomicU8,
    pub(super) in_main: AtomicBool,
}

impl Place {
    /// Stops counting early, so that readers of a hot entry stop writing to it.
    #[inline]
    pub(super) fn touch(&self) {
        let uses = self.uses.load(Relaxed);
        if uses < 3 {
            self.uses.store(uses + 1, Relaxed);
        }
    }
}

impl Clone for Place {
    fn clone(&self) -> Self {
        Self {
            uses: self.uses.load(Relaxed).into(),
            in_main: self.in_main.load(Relaxed).into(),
            ..*self
        }
    }
}

impl Meta {
    pub(super) fn is_dead(&self, now: Timestamp, stamp: u32) -> bool {
        self.stamp != stamp || self.life.expires_at <= now
    }
}

pub(crate) struct Table<T> {
    entries: papaya::HashMap<Key, (Meta, Option<T>), RandomState>,
    value_type: &'static ValueType,
    pub(super) type_digest: u64,
}

impl<T> Table<T> {
    #[inline(always)]
    pub(super) fn guard(&self) -> LocalGuard<'_> {
        self.entries.guard()
    }

    #[inline(always)]
    pub(super) fn get<'g>(
        &self,
        key: KeyRef<'_>,
        guard: &'g LocalGuard<'_>,
    ) -> Option<&'g (Meta, Option<T>)> {
        // A lookup of its own for numbers, which then never pass through memory.
        match key {
            KeyRef::Number(number) => self.entries.get(&Number(number), guard),
            text => self.entries.get(&text, guard),
        }
    }
}

impl<T: LocalValue> Table<T> {
    pub(crate) fn boxed(value_type: &'static ValueType) -> Box<dyn AnyTable> {
        let entries = papaya::HashMap::default();
        Box::new(Self { entries, value_type, type_digest: value_type.digest() })
    }
}

/// A [`Table`] of any type.
pub(crate) trait AnyTable: Any + Send + Sync {
    fn value_type(&self) -> &'static ValueType;

    /// Calls `visit` if the key is present, with a way to copy its answer.
    fn visit(&self, key: &Key, visit: &mut dyn FnMut(&Meta, &dyn Fn() -> Answer));

    fn visit_all(&self, visit: &mut dyn FnMut(&Key, &Meta));

    fn insert(&self, key: Key, meta: Meta, answer: Option<Object>);

    fn remove(&self, key: &Key);

    /// Drops the values that this thread removed, which are otherwise freed in batches.
    fn flush(&self);
}

impl<T: LocalValue> AnyTable for Table<T> {
    fn value_type(&self) -> &'static ValueType {
        self.value_type
    }

    fn visit(&self, key: &Key, visit: &mut dyn FnMut(&Meta, &dyn Fn() -> Answer)) {
        if let Some((meta, value)) = self.entries.pin().get(key) {
            visit(meta, &|| Some(Arc::new(value.clone()?)));
        }
    }

    fn visit_all(&self, visit: &mut dyn FnMut(&Key, &Meta)) {
        self.entries.pin().iter().for_each(|(key, (meta, _))| visit(key, meta));
    }

    fn insert(&self, key: Key, meta: Meta, answer: Option<Object>) {
        let value = answer.map(|object| {
            Arc::unwrap_or_clone(object.downcast().expect("tables are chosen by the value's type"))
        });
        self.entries.pin().insert(key, (meta, value));
    }

    fn remove(&self, key: &Key) {
        self.entries.pin().remove(key);
    }

    fn flush(&self) {
        self.entries.guard().flush();
    }
}

/// The tables of one cache: a list that only grows, and nearly always has one member.
#[derive(Default)]
pub(super) struct Tables(OnceCell<(Box<dyn AnyTable>, Box<Tables>)>);

impl Tables {
    #[inline]
    pub(super) fn iter(&self) -> impl Iterator<Item = &dyn AnyTable> {
        std::iter::successors(self.0.get(), |(_, rest)| rest.0.get()).map(|(table, _)| &**table)
    }

    #[inline(always)]
    pub(super) fn typed<T: 'static>(&self) -> Option<&Table<T>> {
        let (table, rest) = self.0.get()?;
        (&**table as &dyn Any).downcast_ref().or_else(|| rest.typed_further())
    }

    #[cold]
    fn typed_further<T: 'static>(&self) -> Option<&Table<T>> {
        self.typed()
    }

    pub(super) fn get_or_add(&self, value_type: &'static ValueType) -> &dyn AnyTable {
        let (table, rest) =
            self.0.get_or_init(|| ((value_type.new_table)(value_type), Box::default()));
        if table.value_type().id == value_type.id { &**table } else { rest.get_or_add(value_type) }
    }

    /// Looks at the entry for `key`. At most one table has it.
    pub(super) fn find<R>(&self, key: &Key, mut look: impl FnMut(&Meta) -> R) -> Option<R> {
        let mut found = None;
        self.iter().for_each(|table| table.visit(key, &mut |meta, _| found = Some(look(meta))));
        found
    }

    pub(super) fn remove(&self, key: &Key) {
        self.iter().for_each(|table| table.remove(key));
    }
}
