import { Emitter, type Unsubscribe } from '../../base/emitter.ts';
import type { Commit } from './store.ts';

/** The commit listeners of a store, indexed by room id. */
export class CommitWatchers {
  private readonly emittersByRoom = new Map<string, Emitter<[Commit]>>();

  hasListeners(roomId: string): boolean {
    return this.emittersByRoom.has(roomId);
  }

  readonly watchRoom = (roomId: string, listener: (commit: Commit) => void): Unsubscribe => {
    const emitter = this.emittersByRoom.get(roomId) ?? new Emitter();
    this.emittersByRoom.set(roomId, emitter);
    const unsubscribe = emitter.on(listener);
    return () => {
      unsubscribe();
      if (this.emittersByRoom.get(roomId)?.listenerCount === 0) this.emittersByRoom.delete(roomId);
    };
  };

  notifyListeners(roomId: string, commit: Commit): void {
    this.emittersByRoom.get(roomId)?.emit(commit);
  }
}
