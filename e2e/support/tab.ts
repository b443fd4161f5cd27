import type { Page } from '@playwright/test';
import type { JoinOptions } from '../../src/protocol/client-types.ts';
import { Member } from './member.ts';

export class Tab extends Member {
  readonly page: Page;

  constructor(page: Page, options: JoinOptions) {
    super(options);
    this.page = page;
  }

  evaluate<Result, Argument>(routine: (argument: Argument) => Result | Promise<Result>, argument?: Argument) {
    return this.page.evaluate(routine as (argument: unknown) => Result, argument as unknown);
  }

  /** Reloads the page without calling `leave()`, then rejoins. */
  async reloadPage(): Promise<void> {
    await this.page.reload();
    await this.join();
  }

  /** Crashes the renderer process, so that the page receives no unload event. */
  async crash(): Promise<void> {
    const session = await this.page.context().newCDPSession(this.page);
    const crashPromise = this.page.waitForEvent('crash');
    // The crashed renderer never replies to this command.
    session.send('Page.crash').catch(() => {});
    await crashPromise;
  }

  close(): Promise<void> {
    return this.page.close();
  }
}
